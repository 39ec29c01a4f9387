// Logging in and out, what each role is offered, and a broker that does not answer.

import assert from "node:assert/strict";
import { brokers, button, check, connect, context, darter, fill, finish, open, origin, page, press, see, seeNo, visit } from "./browser.js";

const menu = () => page.getByRole("navigation").getByRole("link").allInnerTexts();
async function logIn(role) {
  await page.getByLabel("Token").waitFor();
  await page.keyboard.type(darter("tokens", "add", role, "--role", role).trim());
  await page.keyboard.press("Enter");
  await see(`${role} (${role})`);
}

await connect("sensor");
await open("clients/sensor");
await fill({ Token: "not the token" });
await press("Log in");
await page.locator(".bad").getByText("did not accept the token").waitFor();
await check();
await page.reload();

await logIn("viewer");
await see("Subscriptions");
assert.deepEqual(await menu(), ["Overview", "Clients", "Bans", "Events"]);
assert.deepEqual(await page.getByRole("main").getByRole("button").allInnerTexts(), []);
await open("retained");
await see("This needs a token with the role operator.");

const other = await context.newPage();
await other.goto(origin);
await see("viewer (viewer)", other);
await other.getByRole("button", { name: "Log out" }).click();
await other.close();

await open("clients/sensor");
await logIn("operator");
await button("Disconnect sensor").waitFor();
assert.deepEqual(await menu(), ["Overview", "Clients", "Topics", "Retained", "Publish", "Bans", "Events"]);
assert.deepEqual(await page.getByRole("main").getByRole("button").allInnerTexts(), ["Disconnect"]);
darter("tokens", "delete", "operator");
await see("did not accept the token");

await logIn("admin");
await see("Running");
process.kill(brokers[0].pid, "SIGSTOP");
await see("No answer");
await see("What is shown may be out of date");
await check();
process.kill(brokers[0].pid, "SIGCONT");
await see("Running");
await seeNo("may be out of date");

await visit("Publish");
await fill({ Topic: "doors/front" });
process.kill(brokers[0].pid, "SIGKILL");
await see("No answer");
await press("Publish");
await see("it is not known whether this was done");
await finish();
