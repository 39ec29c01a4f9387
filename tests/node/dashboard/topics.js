// The tree of topics, and a topic's own screen.

import assert from "node:assert/strict";
import {
  HOSTILE, answer, button, card, check, connect, fill, finish, follow, link, numbered, offlineSession, open, page, press, see, seeNo, visit,
} from "./browser.js";

const device = await connect("device");
const publish = (topic, payload, retain = false) => device.publishAsync(topic, payload, { qos: 1, retain });
await numbered(2000, (number) => publish(`meters/${number}/state`, "on", true));
await page.goto(link);
await visit("Topics");
await see("2,000 retained");
await press("meters");
await press("Show more");
await press("0150");
await see("state");
await page.reload();
await see("state");
await check();

await fill({ Search: " 1999/ST " });
await see("meters/1999/state");
await fill({ Search: "meters/+/state" });
await see("meters/0099/state");
await see("2,000 topics");
await fill({ Search: "meters/#/state" });
await see("A wildcard must fill its level");

// The retained and the live message are both there, and whole.
const reading = `{"id":9007199254740993,"note":"${"x".repeat(250)}","end":1.50}`;
await publish("meters/1999/state", reading);
await fill({ Search: "1999" });
await follow("meters/1999/state");
await see("on", card("Retained"));
await see(`${reading.length} bytes`, card("Latest"));
const shown = () => card("Latest").locator("pre").innerText();
assert.equal(await shown(), `{\n  "id": 9007199254740993,\n  "note": "${"x".repeat(250)}",\n  "end": 1.50\n}`);
await card("Latest").getByRole("button", { name: "Text" }).click();
await see(reading);
await card("Latest").getByRole("button", { name: "Hex" }).click();
await see("000000  7b 22 69 64");
await check();
await publish("meters/1999/state", Buffer.alloc(2_000_000, 0xff));
await see("2,000,000 bytes");
const [download] = await Promise.all([page.waitForEvent("download"), card("Latest").getByRole("button", { name: "Save" }).click()]);
assert.equal(Buffer.concat(await (await download.createReadStream()).toArray()).length, 2_000_000);

// A retained message leaves the tree, however it is deleted.
await open("topics");
await Promise.all([publish("erased", "1", true), publish("deleted", "1", true), publish("bell", ""), publish(HOSTILE, HOSTILE)]);
await see("erased");
await publish("erased", "", true);
await seeNo("erased");
await see(HOSTILE);
await check();
await follow("deleted");
await press("Delete deleted");
await answer("Delete");
await see("No message is retained");
await page.goBack();
await see("bell");
await seeNo("deleted");
await follow("bell");
await see("The payload is empty");

await device.publishAsync("bell", "ring", { qos: 1, properties: { contentType: "text/plain", userProperties: { door: "front" } } });
await see("text/plain", card("Latest"));
await card("Latest").getByRole("row", { name: "door front" }).waitFor();
await open("topics/$SYS/broker/version");
await see("darter version", card("Retained"));

// A topic that has had no message opens, by its plain address and from a subscription.
await offlineSession("lock", "doors/front");
await open("clients/lock");
await follow("doors/front");
assert.ok(page.url().endsWith("#topics/doors/front"));
await see("those at QoS 0 are discarded");
await button("Publish").waitFor();

// A hidden tab still asks for the tree, so that the broker goes on following topics.
await page.clock.install();
await open("topics");
await page.reload();
await see("bell");
await page.evaluate(() => Object.defineProperty(document, "hidden", { value: true }));
const asked = page.waitForRequest(/topics\/tree/);
await page.clock.fastForward(60_000);
await asked;
await finish();
