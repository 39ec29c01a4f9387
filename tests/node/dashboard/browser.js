// Headless Chromium and MQTT clients for the scripts beside this file. `Broker::browse` runs one, in the broker's folder.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import axe from "axe-core";
import mqtt from "mqtt";
import { chromium } from "playwright-core";

/** `brokers` has the `address` and the `pid` of each node. */
export const { link, program, brokers } = JSON.parse(process.argv[2]);
export const { origin } = new URL(link);
export const HOSTILE = '"><img src=x onerror=alert(1)>';

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
export const context = await browser.newContext({ timezoneId: "Asia/Kolkata", ignoreHTTPSErrors: true });
context.setDefaultTimeout(60_000);
const faults = [];
context.on("weberror", (error) => faults.push(error.error().stack));
context.on("request", (request) => request.url().startsWith(origin) || faults.push(request.url()));
context.on("dialog", (dialog) => faults.push(dialog.message()));
export const page = await context.newPage();

process.on("uncaughtException", async (error) => {
  console.error(error, faults, page.url(), (await page.locator("body").innerText()).slice(0, 3000));
  process.exit(1);
});

const arrive = () => page.locator("[inert]").waitFor({ state: "detached" });
export const open = (address) => page.goto(`${origin}/#${address}`).then(arrive);
export const visit = (name) => page.getByRole("navigation").getByRole("link", { name, exact: true }).click().then(arrive);
export const button = (name) => page.getByRole("button", { name, exact: typeof name === "string" });
export const press = (name) => button(name).first().click();
export const follow = (name) => page.getByRole("main").getByRole("link", { name, exact: true }).first().click().then(arrive);
export const card = (name) => page.getByRole("region", { name, exact: true });
export const row = (name) => page.getByRole("row", { name }).first();
export const see = (text, within = page) => within.getByText(text).first().waitFor();
export const seeNo = (text, within = page) => within.getByText(text).first().waitFor({ state: "detached" });
export const darter = (...words) => execFileSync(program, ["-c", "darter.toml", ...words], { encoding: "utf8" });

export async function fill(fields) {
  for (const [label, text] of Object.entries(fields)) {
    await page.getByLabel(label, { exact: true }).and(page.locator("input, textarea")).fill(text);
  }
}

/** Answers the open question, and gives its words. */
export async function answer(name) {
  const question = await page.getByRole("dialog").locator("p").innerText();
  await page.getByRole("dialog").getByRole("button", { name, exact: true }).click();
  return question;
}

/** Holds the screen to WCAG AA and to its width, as on a phone in the dark and on a desk in the light. */
export async function check() {
  assert.equal(await page.locator("main img, dialog img").count(), 0, "a client's text became markup");
  await page.evaluate(`${axe.source}; null`);
  for (const [width, colorScheme] of [[360, "dark"], [1280, "light"]]) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
    assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), []);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, "the screen overflows");
  }
}

export function connect(clientId, options = {}, node = 0) {
  return mqtt.connectAsync(`mqtt://${brokers[node].address}`, { clientId, protocolVersion: 5, reconnectPeriod: 0, ...options });
}

/** Leaves a session that queues what `filter` matches. */
export async function offlineSession(clientId, filter, node = 0) {
  const client = await connect(clientId, { clean: false, properties: { sessionExpiryInterval: 3600 } }, node);
  await client.subscribeAsync(filter, { qos: 1 });
  await client.endAsync();
}

export function numbered(count, make) {
  return Promise.all(Array.from({ length: count }, (_, number) => make(`${number}`.padStart(`${count}`.length, "0"), number)));
}

export async function finish() {
  assert.deepEqual(faults, []);
  await browser.close();
  process.exit(0);
}
