// Lists that change while they are used, and what the address remembers.

import assert from "node:assert/strict";
import { HOSTILE, answer, button, card, check, connect, fill, finish, follow, link, numbered, open, page, press, row, see, seeNo, visit } from "./browser.js";

await page.goto(link);
await see("Connect a client");
assert.ok(!page.url().includes("token"), "the token stays in the address bar");
assert.match(await card("Connect a client").locator("pre").innerText(), /^mosquitto_pub -h 127.0.0.1 -p \d+ -t hello /);
assert.equal(await page.getByRole("navigation").getByRole("link", { name: /Sinks|Users|Dead/ }).count(), 0, "a feature that is off is offered");
await check();

const meters = await numbered(120, (number) => connect(`meter-${number}`));
await numbered(3, (number) => meters[0].publishAsync(`lamps/${number}`, "on", { qos: 1, retain: true }));
await seeNo("Connect a client");
await page.waitForFunction(() => document.querySelector("polyline")?.points.length > 2);

// The focus stays with its row.
await visit("Clients");
await page.getByRole("link", { name: "meter-045" }).focus();
await meters[40].endAsync();
await seeNo("meter-040");
await page.keyboard.press("Enter");
await page.getByRole("heading", { name: "meter-045" }).waitFor();
await visit("Retained");
await button("Delete lamps/1").focus();
await meters[0].publishAsync("lamps/0", "", { qos: 1, retain: true });
await seeNo("lamps/0");
await page.keyboard.press("Enter");
await check();
assert.match(await answer("Cancel"), /on lamps\/1\?/);
assert.ok(await button("Delete lamps/1").evaluate((node) => node === document.activeElement));

// A selection stays, and holds nothing up.
await page.getByText("lamps/2").selectText();
await meters[0].publishAsync("lamps/1", "", { qos: 1, retain: true });
await seeNo("lamps/1");
assert.equal(await page.evaluate(() => getSelection().toString()), "lamps/2");

// So does the place in a payload.
await meters[0].publishAsync("log", "line\n".repeat(200), { qos: 1, retain: true });
await open("topics/log");
await card("Retained").locator("pre").evaluate((node) => (node.scrollTop = 500));
const age = await card("Retained").getByText(/ ago$/).innerText();
await seeNo(age, card("Retained"));
assert.equal(await card("Retained").locator("pre").evaluate((node) => node.scrollTop), 500);

// Back brings back the search, the page, the scroll position and a draft.
await visit("Publish");
await fill({ Topic: "doors/front", Payload: "half a thought" });
await visit("Clients");
await fill({ Search: "  METER " });
await press("Next");
await page.setViewportSize({ width: 1280, height: 400 });
await page.getByRole("link", { name: "meter-119" }).scrollIntoViewIfNeeded();
const scrolled = await page.evaluate(() => scrollY);
assert.ok(scrolled > 0);
await follow("meter-119");
await see("Diagnosis");
await page.goBack();
await see("Page 2");
await page.waitForFunction((y) => scrollY === y && document.activeElement.textContent === "meter-119", scrolled);
assert.equal(await page.getByLabel("Search").inputValue(), "  METER ");
await page.goBack();
await page.goBack();
assert.equal(await page.getByLabel("Payload").inputValue(), "half a thought");

await meters[7].subscribeAsync("valves/7/+");
await open("clients?search=valves/7/open");
await row(/^meter-007/).waitFor();
await seeNo("meter-008");

// Any name has an address, and can be acted on.
for (const id of ["100%", ".", "..", "a/b?c#d", "$share/g/x", HOSTILE]) {
  await connect(id);
  await open(id === "100%" ? "clients/100%" : `clients?search=${encodeURIComponent(id)}`);
  if (id !== "100%") await follow(id);
  await press(`Disconnect ${id}`);
  assert.ok((await answer("Disconnect")).startsWith(`Disconnect ${id}?`));
  await see("an operator disconnected the client");
  await see("no session");
}
await check();

// Names that differ look different.
await Promise.all(["a b", "a  b", "a b ", "a\u200bb"].map((id) => connect(`room ${id}`)));
await open("clients?search=room");
await see("U+200B");
const names = await page.locator("td:first-child code").evaluateAll((all) => all.map((node) => [node.innerText, node.querySelectorAll(".spaces").length]));
assert.deepEqual(names, [["room a  b", 1], ["room a b", 0], ["room a b ", 1], ["room aU+200Bb", 0]]);
await check();

await open("nowhere");
await see("No such screen");
await finish();
