// What an operator is asked before an action, and told after it.

import assert from "node:assert/strict";
import { answer, button, check, connect, fill, finish, link, numbered, offlineSession, open, page, press, see, seeNo, visit } from "./browser.js";

const door = await connect("door", { will: { topic: "doors/gone", payload: "1" } });
const received = [];
door.on("message", (_, payload) => received.push(`${payload}`));
await door.subscribeAsync("doors/#");
await offlineSession("archive", "jobs/#");

async function publish(topic, payload, outcome, tone) {
  await fill({ Topic: topic, Payload: payload });
  await press("Publish");
  await page.locator(`.notice.${tone}`).getByText(outcome).waitFor();
}

await page.goto(link);
await visit("Publish");
await publish("doors/+", "", "contains a wildcard", "bad");
await fill({ Topic: "doors/front", Payload: "öffnen" });
await button("Publish").dblclick({ delay: 60 });
await see("Sent to 1 subscriber.");
await check();
await publish("jobs/1", "x", "Discarded for 1 subscriber: QoS 0 is not kept", "warning");
await publish("elsewhere", "x", "Nobody subscribes to it.", "warning");
await page.getByLabel("QoS").selectOption("1");
await publish("jobs/once", '{"id": 1}', "Queued for 1 offline subscriber.", "good");
await publish("jobs/once", '{"id": 1}', "discarded as a duplicate", "warning");
await page.getByLabel("Retain").check();
await publish("lamp", "on", "Retained.", "good");
await publish("lamp", "", "erased the retained message", "warning");
await publish("lamp", "", "There was no retained message to erase", "warning");
await door.publishAsync("doors/end", "end", { qos: 1 });
await door.subscribeAsync("sentinel");
assert.deepEqual(received, ["öffnen", "end"]);

await numbered(499, () => door.publishAsync("jobs/wash", "x", { qos: 1 }));
await open("clients/archive");
await see("The oldest 25 of 500.");
await check();
assert.doesNotMatch(await page.getByRole("main").innerText(), /\dT\d.*Z/, "a time is in UTC");
const [shown, at] = await page.locator("time").first().evaluate((node) => [node.textContent, node.dateTime]);
assert.equal(Date.parse(`${shown}+05:30`), Math.floor(Date.parse(at) / 1000) * 1000);
await fill({ Search: "once" });
await seeNo("jobs/wash");
await press("Delete session archive");
assert.equal(await answer("Delete session"), "Delete the session of archive, with 1 subscription? 500 messages will be discarded.");
await see("Deleted the session of archive.");

await door.subscribeAsync(await numbered(1198, (number) => `wide/${number}`));
await open("clients/door");
await see("Only 1,000 of its 1,200 subscriptions are shown.");
await press("Disconnect door");
assert.match(await answer("Cancel"), /Its session ends\..* Its Will is published on doors\/gone\./);

await numbered(150, (number) => door.publishAsync(`old/${number}`, "x", { qos: 1, retain: true }));
await door.publishAsync("new/1", "x", { qos: 1, retain: true });
await visit("Retained");
await see("new/1");
await fill({ Search: "old/#/x" });
await see("A wildcard must fill its level");
assert.equal(await button(/^Delete/).count(), 0);
await fill({ Search: " OLD " });
await press(/^Delete all/);
assert.match(await answer("Delete"), /^Delete 150 retained messages matching OLD\?/);
await see("Deleted 150 retained messages.");
await fill({ Search: "" });
await see("new/1");
await check();
await finish();
