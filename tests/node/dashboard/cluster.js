// One node's dashboard, for what happens on the others.

import { answer, brokers, card, check, connect, fill, finish, follow, link, open, page, press, row, see, visit } from "./browser.js";

const [near, far] = [await connect("near"), await connect("..", {}, 1)];
await far.subscribeAsync("home/door", { qos: 1 });
await far.publishAsync("home/lamp", "on", { qos: 1, retain: true });
await page.goto(link);
await row(/^n2 up/).waitFor();
await check();

await visit("Topics");
await see("lamp");
await near.publishAsync("home/hall", "21.5", { qos: 1 });
await far.publishAsync("home/lamp", "flickers", { qos: 1 });
await far.publishAsync("home/attic", "18", { qos: 1 });
await see("attic");
await see("hall");
await see("3 topics");
await follow("lamp");
await see("flickers", card("Latest"));
await see("on", card("Retained"));

await visit("Publish");
await fill({ Topic: "home/door" });
await press("Publish");
await see("Sent to 1 subscriber.");

await visit("Clients");
await row(/^\.\. online .* n1 /).waitFor();
await follow("..");
await press("Disconnect ..");
await answer("Disconnect");
await see("an operator disconnected the client");
await visit("Events");
await row(/ n1 \.\. .*an operator/).first().waitFor();

process.kill(brokers[2].pid, "SIGSTOP");
await open("overview");
await row(/^n2 does not answer/).waitFor();
await visit("Topics");
await see("Live messages are missing from n2");
await see("Running");
process.kill(brokers[2].pid, "SIGCONT");
await finish();
