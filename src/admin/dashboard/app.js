// Logging in, and the frame around every screen.

import { PAGE, forgetOutcomes, outcomeAt } from "./actions.js";
import { currentAddress, decode } from "./address.js";
import { Refusal, call, saveToken, savedToken } from "./api.js";
import { askCaller, has, may } from "./caller.js";
import { closeDialog, dialog } from "./dialog.js";
import { element } from "./dom.js";
import { forgetDrafts, form } from "./forms.js";
import { forgetAnswers, isOutOfDate, isSilent, redraw, start } from "./live.js";
import { badge, card, heading, hint, link, name, notice, whenAnswered } from "./parts.js";
import { SCREENS } from "./screens.js";

/** Whether the last token has stopped being accepted. */
let wasRefused = false;
/** Each step of the browser's history has a number, under which its scroll position and focus are kept. */
let step = 0;
/** What is left to do once the screen that has been opened is drawn. @type {?{scroll: number, link: ?string, movesFocus: boolean}} */
let arrival = null;
let lastPlace = "";

function page() {
  if (savedToken() !== null && askCaller().refusal?.status === 401) {
    saveToken(null);
    wasRefused = true;
  }
  const isLoggedIn = savedToken() !== null;
  const { screen, subject } = currentAddress();
  document.title = [isLoggedIn && subject, isLoggedIn && SCREENS.get(screen)?.title, "Darter"].filter(Boolean).join(" · ");
  if (!isLoggedIn) return element("main", { key: "login", class: "login" }, login());
  return [
    element("header", {},
      element("button", { class: "skip", onclick: focusHeading }, "Skip to the content"),
      element("a", { class: "brand", href: "#overview" }, element("img", { src: "icon.svg", alt: "", width: 28, height: 28 }), "Darter"),
      element("span", { role: "status" }, health()),
      navigation(screen),
      account()),
    element("main", {},
      element("div", { role: "alert", class: "fault" }, fault()),
      element("div", { key: `${screen}/${subject}`, class: "screen" }, whenAnswered(askCaller(), () => guarded(() => content(screen, subject)))),
      outcomeAt(PAGE)),
    dialog(),
  ];
}

/** A screen that fails must not leave the page standing as if all were well. @param {() => import("./dom.js").Content} describe */
function guarded(describe) {
  try {
    return describe();
  } catch (error) {
    reportError(error);
    return notice("bad", `This screen cannot be shown: ${error}`);
  }
}

/** @param {string} id @param {string} subject */
function content(id, subject) {
  const screen = SCREENS.get(id);
  if (!screen) return [heading("No such screen"), hint("Go to the ", link("#overview", "overview"), ".")];
  const { title, list, one, role = "viewer", feature } = screen;
  if (subject && one && (!feature || has(feature.name))) return one(subject);
  if (!may(role)) return [heading(title), hint(`This needs a token with the role ${role}.`)];
  return feature && !has(feature.name) ? [heading(title), hint(`This is off. The broker's configuration needs ${feature.needs}.`)] : list();
}

/** @param {string} current */
function navigation(current) {
  const offered = [...SCREENS].filter(([, { group, role, feature }]) => group && may(role ?? "viewer") && (!feature || has(feature.name)));
  const groups = Map.groupBy(offered, ([, { group }]) => group);
  return element("nav", { "aria-label": "Screens" }, [...groups].map(([group, screens]) => element("div", { key: group },
    screens.map(([id, { title }]) => element("a", { key: id, href: `#${id}`, "aria-current": id === current && "page" }, title)))));
}

function health() {
  const caller = askCaller().value;
  if (isSilent()) return badge("No answer", "bad");
  if (caller?.health === "cut off") return badge("Cut off", "bad");
  return caller && (caller.health !== "ready" ? badge(`Store ${caller.health}`, "bad") : caller.draining ? badge("Draining", "warning") : badge("Running", "good"));
}

function fault() {
  if (isSilent()) return "The broker does not answer. What is shown may be out of date.";
  return isOutOfDate() && "The broker has not answered all questions. Part of what is shown may be out of date.";
}

function account() {
  const caller = askCaller().value;
  const logOut = () => {
    saveToken(null);
    changeOperator();
  };
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return element("div", { class: "account" },
    caller && hint(`${caller.who} (${caller.role})`, caller.node && ` on ${caller.node}`), hint(`Times are in ${zone}`),
    element("button", { onclick: logOut }, "Log out"));
}

function login() {
  const logIn = async (/** @type {{token: string}} */ { token }) => {
    wasRefused = false;
    const refusal = await call("GET", "caller", {}, { token }).then(() => null, (error) => error);
    if (refusal) return { tone: /** @type {const} */ ("bad"), content: refusal instanceof Refusal ? REFUSED : "The broker does not answer." };
    saveToken(token);
    changeOperator();
    return null;
  };
  return card(null, heading("Darter"),
    hint("Paste a token, or open the link that ", name("darter dashboard"), " prints."),
    form({ id: "login", button: "Log in" }, { token: { label: "Token", type: "password", required: true, focused: true } }, logIn),
    wasRefused && element("div", { role: "alert" }, notice("bad", REFUSED)));
}

/** Nothing that one operator has seen or typed is left for the next. */
function changeOperator() {
  [forgetDrafts, forgetOutcomes, forgetAnswers, closeDialog].forEach((forget) => forget());
}

function navigate() {
  rememberPlace();
  if (location.hash.startsWith("#token=")) {
    saveToken(decode(location.hash.slice("#token=".length)));
    history.replaceState(null, "", "#overview");
    forgetAnswers();
  }
  step = history.state?.step ?? Date.now();
  history.replaceState({ step }, "");
  const { screen, subject } = currentAddress();
  const place = `${screen}/${subject}`;
  const left = JSON.parse(sessionStorage.getItem(`step ${step}`) ?? '{"scroll": 0}');
  arrival = { ...left, movesFocus: lastPlace !== "" && place !== lastPlace };
  if (place !== lastPlace) {
    forgetOutcomes();
    // The screen that is being left stays in view until the next has its answers, and must not be acted on meanwhile.
    document.querySelector(".screen")?.setAttribute("inert", "");
  }
  lastPlace = place;
  closeDialog();
}

function focusHeading() {
  /** @type {?HTMLElement} */ (document.querySelector(".screen h1"))?.focus({ preventScroll: true });
}

function rememberPlace() {
  const link = document.querySelector(".screen a:focus")?.getAttribute("href");
  if (arrival === null) sessionStorage.setItem(`step ${step}`, JSON.stringify({ scroll: scrollY, link }));
}

/** @param {boolean} isComplete */
function arrive(isComplete) {
  document.querySelector("[inert]")?.removeAttribute("inert");
  if (arrival?.movesFocus) focusHeading();
  if (arrival?.link) [...document.links].find((link) => link.getAttribute("href") === arrival?.link)?.focus({ preventScroll: true });
  if (arrival) scrollTo(0, arrival.scroll);
  arrival = isComplete ? null : arrival && { ...arrival, movesFocus: false };
}

const REFUSED = "The broker did not accept the token.";

history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
addEventListener("pagehide", rememberPlace);
addEventListener("optionschange", redraw);
addEventListener("storage", ({ key }) => key === "token" && changeOperator());
navigate();
start(page, arrive);
