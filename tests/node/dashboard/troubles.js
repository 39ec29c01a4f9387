// A bridge that cannot connect, and a store that is full.

import assert from "node:assert/strict";
import { answer, check, connect, fill, finish, follow, link, offlineSession, open, page, press, row, see, visit } from "./browser.js";

await offlineSession("archive", "films");
const camera = await connect("camera");
await camera.publishAsync("alarms/door", "open", { qos: 1 });
await page.goto(link);
await row(/^\$bridge\/cloud disconnected .* 1 \d+.s \w/).waitFor();
await follow("$bridge/cloud");
await row(/alarms\/door open/).waitFor();
await open("topics/alarms/door");
await press("Publish");
await see("Queued for 1 offline subscriber.");

await assert.rejects(async () => {
  for (;;) await camera.publishAsync("films", Buffer.alloc(20_000), { qos: 1 });
}, /Quota exceeded/);
await visit("Publish");
await fill({ Topic: "films", Payload: "x".repeat(30_000) });
await page.getByLabel("QoS").selectOption("1");
await press("Publish");
await page.locator(".notice.bad").getByText(/store/).waitFor();

await assert.rejects(async () => {
  for (;;) await camera.publishAsync("films", "x".repeat(100), { qos: 1 });
}, /Quota exceeded/);
await visit("Overview");
await see("Store full");
await see("messages that must be kept are refused");
await check();
await open("clients/archive");
await press("Discard all archive");
await answer("Discard");
await see("Running");
await finish();
