// Gives the tests of a file one tallyd and one browser, and each test a fresh tab.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { chromium, firefox } from "playwright-core";

import { ADMIN_TOKEN, Stack, eventually, program } from "./stack.js";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */

export const HOSTILE = `<img src=x onerror="document.title='broken'">&#%?/+`;
export const LONG = "long".repeat(45);

export const IS_FIREFOX = process.env.TALLYD_TEST_BROWSER === "firefox";

export const stack = new Stack();
const downloadsPath = join(stack.folder, "downloads");
/** @type {import("playwright-core").Browser} */
let browser;
/** @type {import("playwright-core").BrowserContext} */
let context;

/** @type {() => Promise<import("playwright-core").Browser>} */
function launch() {
  mkdirSync(downloadsPath);
  if (!IS_FIREFOX) {
    const executablePath = program("chromium", "chromium-browser", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome");
    return chromium.launch({ executablePath, downloadsPath, args: ["--disable-gpu", "--disable-quic"] });
  }
  // This channel drives an ordinary Firefox. It cannot switch the theme, so Firefox is dark throughout. From 1.65 on,
  // Playwright sends it a command that Firefox 153 lacks.
  const executablePath = program("firefox-esr", "firefox", "/Applications/Firefox.app/Contents/MacOS/firefox");
  return firefox.launch({ channel: "moz-firefox", executablePath, downloadsPath, firefoxUserPrefs: { "layout.css.prefers-color-scheme.content-override": 0 } });
}

/** @type {(tables: string, seed: () => Promise<unknown>) => void} `tables` is further TOML for the settings. */
export function setUp(tables, seed) {
  before(async () => {
    browser = await launch();
    context = await browser.newContext({ timezoneId: "Pacific/Chatham", viewport: { width: 1280, height: 900 } });
    await stack.start(tables);
    await seed();
  });
  after(async () => {
    await browser?.close();
    await stack.stop();
  });
}

/** @type {(page: Page, folder: string) => Promise<unknown>} Serves the page's files from a folder, under the binary's policy. */
const serveFrom = (page, folder) =>
  page.route(({ pathname }) => pathname === "/" || pathname.startsWith("/assets/"), async (route) => {
    const name = new URL(route.request().url()).pathname.replace("/assets/", "");
    await route.fulfill(name === "/" ? { response: await route.fetch(), body: readFileSync(join(folder, "index.html")) } : { path: join(folder, name) });
  });

/**
 * A test in a tab whose zone is not the server's. It also fails if a script throws, the content
 * security policy is broken, anything is loaded from elsewhere, or text has become an element.
 * @type {(name: string, steps: (page: Page) => Promise<void>, server?: () => string) => void}
 */
export function pageTest(name, steps, server = () => stack.url) {
  test(name, async () => {
    const page = await context.newPage();
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => message.type() === "error" && !message.text().startsWith("Failed to load resource") && faults.push(message.text()));
    page.on("request", (request) => request.url().includes(server()) || faults.push(request.url()));
    if (process.env.TALLYD_TEST_PAGE) await serveFrom(page, process.env.TALLYD_TEST_PAGE);
    try {
      await steps(page);
      assert.equal(await page.locator("main img, #message img").count(), 0);
    } finally {
      await page.unrouteAll({ behavior: "ignoreErrors" });
      await page.close();
      for (const name of savedFiles()) rmSync(join(downloadsPath, name), { force: true });
      assert.deepEqual(faults, []);
    }
  });
}

/** @type {(page: Page, state: string, token?: string) => Promise<unknown>} Opens a link; a token of "" is none. */
export const open = (page, state, token = ADMIN_TOKEN) =>
  page.goto(`${stack.url}#${[token && `token=${encodeURIComponent(token)}`, state].filter(Boolean).join("&")}`);

/** @type {(page: Page, url: string | RegExp, change: (json: any) => unknown) => Promise<unknown>} Changes real answers on their way. */
export const alter = (page, url, change) =>
  page.route(url, async (route) => {
    const json = await (await route.fetch()).json();
    change(json);
    await route.fulfill({ json });
  });

/** @type {(read: () => unknown, expected: unknown) => Promise<void>} */
export const becomes = (read, expected) => eventually(async () => assert.deepEqual(await read(), expected));

/** @type {(page: Page, selector: string, expected: RegExp | string) => Promise<void>} Waits until an element holds this text. */
export const shows = (page, selector, expected) =>
  eventually(async () => {
    const text = (await page.locator(selector).allInnerTexts()).join("\n");
    assert.ok(expected instanceof RegExp ? expected.test(text) : text.includes(expected), `${selector} lacks ${expected}:\n${text}`);
  });

/** @type {(page: Page, selector: string, expected: string[]) => Promise<void>} Waits until just these texts match. */
export const lists = (page, selector, expected) => becomes(() => page.locator(selector).allTextContents(), expected);

/** @type {(page: Page, id: string, state: string) => Promise<void>} */
export const hasState = (page, id, state) =>
  becomes(() => page.evaluate((id) => document.getElementById(id)?.dataset.state, id), state);

/** @type {(page: Page, name: string) => Promise<void>} */
export const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();

/** @type {(page: Page, name: string, text: string) => Promise<void>} Types into the field of this name, then presses Enter. */
export async function enter(page, name, text) {
  await page.fill(`[name=${name}]`, text);
  await page.press(`[name=${name}]`, "Enter");
}

/** @type {(page: Page, text: string) => Promise<void>} Searches the board. */
export async function find(page, text) {
  const field = page.locator("section", { hasText: "Find an item" }).getByRole("searchbox");
  await field.fill(text);
  await field.press("Enter");
}

/** @type {() => string[]} The files that were saved, and that no test has taken. */
export const savedFiles = () => readdirSync(downloadsPath);

/** @type {(page: Page, id: string) => Promise<{name: string, text: string}>} Downloads a panel's table, and takes the file. */
export async function fileOf(page, id) {
  // Playwright hears of no download of a blob in Firefox, which however saves the file under its own name.
  const [download] = await Promise.all([IS_FIREFOX ? null : page.waitForEvent("download"), page.click(`#${id} [data-csv]`)]);
  await download?.path();
  const file = await eventually(() => {
    const [saved, ...others] = savedFiles();
    const text = readFileSync(join(downloadsPath, saved), "utf8");
    assert.ok(text && !others.length && !saved.endsWith(".part"));
    rmSync(join(downloadsPath, saved));
    return { name: download?.suggestedFilename() ?? saved, text };
  });
  assert.match(file.name, /\.csv$/);
  return file;
}

/** @type {(page: Page, id: string) => Promise<string>} */
export const csvOf = async (page, id) => (await fileOf(page, id)).text;

/** @type {(path: string) => Promise<any>} The API's own answer. */
export async function answerTo(path) {
  const response = await fetch(`${stack.url}api/v1/${path}`, { headers: { Authorization: `Bearer ${ADMIN_TOKEN}` } });
  assert.equal(response.status, 200);
  return response.json();
}

/** @type {(page: Page, selector: string) => Promise<string[][]>} The words of each cell of the table's rows. */
export const cellsOf = (page, selector) =>
  page.locator(`${selector} tbody tr`).evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText.replace(/\s+/g, " ").trim())));

/** @type {(page: Page, url: RegExp) => Promise<() => void>} Keeps answers back until the result is called. */
export async function holdBack(page, url) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route(url, async (route) => {
    await released;
    await route.continue();
  });
  return release;
}

/** @type {(page: Page) => Promise<void>} Checks a loaded view for overflow at a phone's width, and for both themes. */
export async function fitsPhoneInBothThemes(page) {
  await page.setViewportSize({ width: 360, height: 740 });
  await becomes(() => page.locator("[data-state=loading]").count(), 0);
  await becomes(() => page.evaluate(() => document.documentElement.scrollWidth - document.documentElement.clientWidth), 0);
  await becomes(() => page.locator(":is(td, li) a .name").evaluateAll((all) => all.filter((each) => each.clientHeight > 70).length), 0);
  for (const colorScheme of IS_FIREFOX ? ["dark"] : ["dark", "light"]) {
    if (!IS_FIREFOX) await page.emulateMedia({ colorScheme });
    await becomes(() => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).color)) < 128), colorScheme === "light");
  }
}
