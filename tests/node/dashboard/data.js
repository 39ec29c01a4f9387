// Streams, a topic's past, sinks, rules, dead letters and delayed messages.

import assert from "node:assert/strict";
import { fieldsOf, indented } from "../../../src/admin/dashboard/json.js";
import {
  HOSTILE, answer, card, check, connect, fill, finish, follow, link, numbered, offlineSession, open, page, press, row, see, seeNo, visit,
} from "./browser.js";

const nested = '{"a":[1,{"b":"],:\\""},[]],"a.b":{},"":-1e400}';
assert.deepEqual([...fieldsOf(nested)], [["a[0]", "1"], ["a[1].b", '"],:\\""'], ["a[2]", "[]"], ['"a.b"', "{}"], ['""', "-1e400"]]);
assert.deepEqual([indented("[1,{}]"), indented("{"), fieldsOf("21.5").get("")], ["[\n  1,\n  {}\n]", null, "21.5"]);
assert.equal(fieldsOf(`{"${"k".repeat(17_000)}":[${"1,".repeat(8000)}1],"v":1}`).size, 1);
assert.equal(indented(JSON.stringify("\n".repeat(7_000_000))), null);

await offlineSession("archive", "jobs");
const meter = await connect("meter");
const publish = (topic, payload) => meter.publishAsync(topic, payload, { qos: 1 });
await numbered(30, (_, number) => publish("meters/7/power", JSON.stringify({ watts: number * 200, phase: { volts: 230 + (number % 2) }, note: HOSTILE })));
await numbered(3, (number) => publish("jobs", `job ${number}`));
await publish("meters/7/power", "no JSON").catch(() => {});

await page.goto(link);
await visit("Streams");
await row(/^meters meters\/# 30 /).waitFor();
await check();
await follow("meters");
await see("The latest 25 of 30.");
await check();
await follow("meters/7/power");
await row("watts 5600 5800").waitFor();
assert.equal(await card("Changes").getByRole("row").count(), 3, "a field that is the same is listed");
assert.deepEqual(await page.getByLabel("Plot").locator("option").allInnerTexts(), ["watts", "phase.volts"]);
await page.getByLabel("Plot").selectOption("phase.volts");
await see("phase.volts 231");
assert.equal(await card("Past").locator("polyline").evaluate((line) => line.points.length), 31);
await page.getByLabel("Compare message 21").click();
await page.getByLabel("Compare message 29").click();
await row("watts 4200 5800").waitFor();
await check();
await press(/"watts":5800/);
await see('"volts": 231', page.getByRole("dialog"));
await check();
await page.keyboard.press("Escape");
await page.getByLabel("Time").selectOption("between");
await fill({ From: "2020-01-01T00:00", To: "2020-01-02T00:00" });
await see("has no message on it from that time");

await visit("Sinks");
await row(/^warehouse .* retrying 30 messages/).waitFor();
await check();
await fill({ Search: "elsewhere/#" });
await see("No sink is found.");
await fill({ Search: "+/7/power" });
await see("retrying");
await fill({ "Go on from": "2020-01-01T00:00" });
await press("Rewind");
await answer("Rewind");
await see("warehouse reads 0 messages again.");

await visit("Rules");
await fill({ Search: "meters/7/power" });
await row(/^overload rule .* 30 4 0/).waitFor();
await fill({ Topic: "meters/9/power", Payload: '{"watts": 9000}' });
await press("Try");
await see("The rule overload publishes on alarms/9");
await check();

await open("clients/archive");
await see("job 2");
await page.getByLabel("Time").selectOption("between");
await fill({ From: "2020-01-01T00:00", To: "2020-01-02T00:00" });
await seeNo("connected from");
await press("Discard all archive");
assert.match(await answer("Discard"), /^Discard all 3 messages in the queue of archive\? They become dead letters/);
await see("No message is waiting.");

await visit("Dead letters");
await row(/invalid .* no JSON/).waitFor();
await check();
await row(/job 1/).getByRole("button", { name: /^Requeue/ }).click();
await answer("Requeue");
await see("Requeued 1 dead letter.");
await seeNo("job 1");
await press(/^Requeue all/);
assert.match(await answer("Requeue"), /^Requeue 3 dead letters\?/);
await see(/Requeued 2 dead letters\. 1 left: .*not valid/);
await open("clients/archive");
await see("3 queued");

await offlineSession("worker", "$share/workers/tasks");
await publish("tasks", "sweep");
await visit("Overview");
await follow("$share/workers/tasks");
await row(/tasks sweep queued/).waitFor();
await check();

await open("streams/meters");
await press("Delete all messages meters");
assert.match(await answer("Delete"), /^Delete all 30 messages of the stream meters\?/);
await see("No message is found in that time.");

await visit("Publish");
await fill({ Topic: "jobs", Payload: "later", "Delay in seconds": "3600" });
await press("Publish");
await follow("It waits");
await row(/jobs later/).waitFor();
await check();
await press(/^Discard/);
await answer("Discard");
await see("No message is found.");
await finish();
