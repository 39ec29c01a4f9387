// The certificates of the broker and of devices.

import { actionButton, confirm, done } from "../actions.js";
import { call } from "../api.js";
import { has, may } from "../caller.js";
import { command, connectionLines } from "../connecting.js";
import { counted } from "../format.js";
import { form } from "../forms.js";
import { pagedList, searchBox } from "../lists.js";
import { badge, card, heading, hint, name, table, time, toolbar } from "../parts.js";
import { saveButton } from "../payload.js";

/** @import { Certificate } from "../answers.js" */

export function certificates() {
  return [
    heading("Certificates", may("admin") && has("authority") && actionButton("Renew", "the broker's certificates", renew)),
    may("admin") && card("Issue one for a device", has("authority")
      ? form({ id: "issue", button: "Issue" }, { device: { label: "Name", required: true, placeholder: "meter-042" } }, issue)
      : [hint("The dashboard can sign only if admin.ca_dir is set. This needs no such setting:"), command("darter", "certs", "issue", "DEVICE", "--out", ".")]),
    card(null, toolbar(searchBox("Name or serial number")), pagedList("certs", {}, (/** @type {Certificate[]} */ all) =>
      table(all, ({ file, name, serial }) => [file, name, serial], {
        Name: (one) => [name(one.name), one.file && hint(name(one.file))],
        Kind: ({ kind }) => kind,
        State: state,
        Expires: ({ expires }) => time(expires),
        Serial: ({ serial }) => name(serial),
        Actions: may("admin") && ((one) => one.kind === "device" && !one.revoked && actionButton("Revoke", `${one.name} ${one.serial}`, () => revoke(one), "danger")),
      }, "No certificate is found."))),
  ];
}

/** @param {Certificate} certificate */
function state({ revoked, expires }) {
  const days = (Date.parse(expires) - Date.now()) / 86_400_000;
  return revoked || days < 0 ? badge(revoked ? "revoked" : "expired", "bad") : days < 30 ? badge("expires soon", "warning") : badge("valid", "good");
}

/** @param {{device: string}} values */
async function issue({ device }) {
  /** @type {{name: string, certificate: string, key: string}} */
  const issued = await call("POST", "certs", {}, { body: { name: device.trim() } });
  const [file, listeners] = [issued.name.replace(/^[.-]|[^\w.-]/g, "_"), await call("GET", "listeners", { user: issued.name }).catch(() => [])];
  return done("Issued a certificate for ", name(issued.name), ". Save both files now: the broker keeps no copy of the key.",
    toolbar(saveButton(`Save ${file}.pem`, `${file}.pem`, () => issued.certificate), saveButton(`Save ${file}.key`, `${file}.key`, () => issued.key)),
    connectionLines(listeners, { certificate: file }));
}

/** @param {Certificate} certificate */
async function revoke({ name: device, serial }) {
  if (!(await confirm("Revoke", "Revoke the certificate ", name(serial), " of ", name(device), "? Its clients are disconnected. This cannot be undone."))) return null;
  await call("DELETE", "certs", { name: device, serial });
  return done("Revoked a certificate of ", name(device), ".");
}

async function renew() {
  if (!(await confirm("Renew", "Renew the broker's own certificates, with the same keys and names?"))) return null;
  /** @type {{expires: string}[]} */
  const renewed = await call("POST", "certs/renew", {}, { body: {} });
  return done(`Renewed ${counted(renewed.length, "certificate")}, until `, time(renewed[0].expires), ".");
}
