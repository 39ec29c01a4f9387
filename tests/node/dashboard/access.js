// Users, roles, certificates, bans and tokens, over TLS, and the record of it all.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { answer, button, card, check, fill, finish, follow, link, page, press, row, see, seeNo, visit } from "./browser.js";

const shownLine = () => page.getByRole("status").locator("pre").innerText();
const run = (line) => execSync(line, { stdio: "pipe", timeout: 20_000 });

assert.ok(link.startsWith("https://"));
await page.goto(link);
await see("each client needs a login");
await visit("Roles");
await fill({ Name: "meter", "May publish": " meters/%u/# \n" });
await press("Add");
await row(/^meter meters\/%u\/#/).waitFor();
await fill({ Name: "meter" });
await press("Add");
await see("There is a role of that name already");
await check();

await visit("Overview");
await follow("Add a device");
await fill({ Name: "admin" });
await press("Add");
assert.match(await answer("Cancel"), /^The password file has admin too/);
await fill({ Name: "o'brien 7" });
await page.getByLabel("meter").check();
await press("Add");
const line = await shownLine();
run(line);
await check();
await follow("o'brien 7");
await page.getByLabel("meter").uncheck();
await see("not saved");
await press("Undo");
await press("Disable o'brien 7");
await answer("Disable");
await button("Enable o'brien 7").waitFor();
assert.throws(() => run(line), /Connection Refused/);
await press("Enable o'brien 7");
await see("Enabled");
await press("Set password");
await answer("Set password");
run(await shownLine());
assert.throws(() => run(line), /Connection Refused/);
await check();

await visit("Certificates");
await fill({ Name: "o'brien 7" });
await press("Issue");
for (const file of ["o_brien_7.pem", "o_brien_7.key"]) {
  const [download] = await Promise.all([page.waitForEvent("download"), press(`Save ${file}`)]);
  await download.saveAs(download.suggestedFilename());
}
const withCertificate = await shownLine();
run(withCertificate);
await check();
await press(/^Revoke o'brien/);
await answer("Revoke");
await row(/device revoked/).waitFor();
assert.throws(() => run(withCertificate));

await press(/^Renew/);
await answer("Renew");
await see("Renewed 1 certificate");

await visit("Bans");
await page.getByLabel("Kind").selectOption("address");
await fill({ Whom: "203.0.113.0/24", For: "24h", Reason: "guessing" });
await press("Ban");
await answer("Ban");
await row(/^203.0.113.0\/24 address guessing admin token/).waitFor();
await check();
await fill({ Search: " GUESS " });
await press(/^Lift/);
await answer("Lift");
await see("No ban is found.");

await visit("Tokens");
await fill({ Name: "grafana" });
await press("Add");
await see("The token of grafana is shown only now");
await check();
await press("Delete grafana");
await answer("Delete");
await see("No named token is found.");

await visit("Events");
await page.getByLabel("Kind").selectOption("connection_refused");
await see("disabled");
await seeNo("connected from");
await check();

await visit("Audit");
await row(/DELETE tokens\/grafana/).waitFor();
await check();
await fill({ Search: "guessing" });
await seeNo("tokens/grafana");
await row(/admin token .* POST bans .*reason=guessing.* done/).waitFor();

await visit("Roles");
await follow("meter");
await fill({ "May subscribe": "commands/%u/#" });
await press("Save");
await see("which now holds for 1 user.");
await row(/commands\/%u\/#/).waitFor();
await check();
await press("Delete meter");
await answer("Delete");
await see("No role is found.");

await visit("Users");
await follow("o'brien 7");
await page.getByLabel("meter").uncheck();
await press("Save");
await see("no role");
await card("Connecting").waitFor();
await press("Delete o'brien 7");
await answer("Delete");
await see("Deleted o'brien 7.");
await see("No user is found.");
await finish();
