import assert from "node:assert/strict";

import { accommodation, reservation, timing } from "./events.js";
import { IS_FIREFOX, becomes, hasState, lists, open, pageTest, setUp, shows, stack } from "./harness.js";
import { ADMIN_TOKEN, INGEST_TOKEN, date, time } from "./stack.js";

setUp(`
  [rankings.first]
  item = "/sku"
  [rankings.second]
  item = "/sku"
  segments = { seller = "/seller" }
  catalog = "products"
  [catalogs.products]
  id = "/sku"
  label = "/title"
  fields = { category = "/category", price = "/price" }`, () => stack.feed("replay", [accommodation(1, "Inn"), reservation("r", 1), timing("shop", "/today", 5, time("09:00")), timing("shop", "/yesterday", 5, time("09:00", 1))]));

pageTest("the page comes with a policy that allows nothing from elsewhere", async (page) => {
  const response = await open(page, "", "");
  assert.match(response.headers()["content-security-policy"], /default-src 'none'.*require-trusted-types-for 'script'/);
});

pageTest("a double click on Unlock unlocks, and Forget takes the figures away", async (page) => {
  await open(page, "view=latency", "");
  await hasState(page, "overview", "locked");
  await page.getByRole("button", { name: "Enter token" }).click();
  await page.keyboard.type(ADMIN_TOKEN);
  await page.hover("#unlock");
  // The server answers between the two clicks, so the second lands on Forget. Firefox counts clicks by the clock alone.
  for (const clickCount of IS_FIREFOX ? [1] : [1, 2]) {
    await page.mouse.down({ clickCount });
    await page.mouse.up({ clickCount });
    await shows(page, "#routes", "/today");
  }
  await page.reload();
  await shows(page, "#routes", "/today");
  await page.click("#forget");
  await hasState(page, "overview", "locked");
  await page.reload();
  await hasState(page, "overview", "locked");
  await page.fill("#token", ADMIN_TOKEN);
  await page.dblclick("#unlock");
  await shows(page, "#routes", "/today");
});

pageTest("a link with an old token keeps the good one, and says so", async (page) => {
  await open(page, "view=latency");
  await shows(page, "#routes", "/today");
  for (const [token, why] of [["old", "The token is wrong"], [INGEST_TOKEN, "opens none of the views"], ["토큰", "ASCII"]]) {
    await open(page, "view=latency", token);
    await shows(page, "#message", new RegExp(`${why}.*still in use`));
  }
  await page.reload();
  await shows(page, "#routes", "/today");
});

pageTest("a link may hold a token and a date, and the token stays in no address", async (page) => {
  await page.goto(`${stack.url}#token=${ADMIN_TOKEN}&view=latency&date=${date(1)}`);
  await lists(page, "#routes tbody a", ["/yesterday"]);
  assert.equal(page.url(), `${stack.url}#view=latency&date=${date(1)}`);
  assert.doesNotMatch(await page.content(), /with=signs|with%3Dsigns/);
  await page.click("#routes tbody a");
  await page.goBack();
  assert.doesNotMatch(page.url(), /token/);
});

pageTest("a scoped token shows just its own views, and is refused nothing", async (page) => {
  const refused = [];
  page.on("response", (response) => [401, 403].includes(response.status()) && refused.push(response.url()));
  await open(page, "", await stack.token("latency"));
  await shows(page, "#routes", "/today");
  await lists(page, "#views a", ["Response times"]);
  await open(page, "", await stack.token("rankings:second"));
  await lists(page, "#views a", ["Rankings"]);
  await lists(page, ".chips a", ["Popular accommodations", "second"]);
  await shows(page, "#board h2", "second");
  assert.match(page.url(), /ranking=second/);
  await shows(page, "#live", "Connected");
  await open(page, "", await stack.token("status"));
  await lists(page, "#views a", ["Pipeline"]);
  await hasState(page, "pipelines", "ok");
  assert.deepEqual(refused, []);
});

pageTest("a seller's token starts at the seller's own board, with the catalog's names", async (page) => {
  const sale = (sku, seller) => ({ sku, seller, occurredAt: time("09:00") });
  await stack.feed("replay", [sale("boot", "a"), sale("cap", "b")], "--ranking", "second");
  await stack.feed("replay", [{ sku: "boot", title: "Boot", category: "<b>Shoes" }], "--catalog", "products");
  const refused = [];
  page.on("response", (response) => [401, 403].includes(response.status()) && refused.push(response.url()));
  await open(page, "", await stack.token("rankings:second/seller:a"));
  await lists(page, "#board tbody a", ["Boot"]);
  await lists(page, "#board tbody small", ["id boot · category: <b>Shoes"]);
  assert.deepEqual(refused, []);
});

pageTest("figures are marked stale while the server is away, and a token that it no longer takes is dropped", async (page) => {
  await open(page, "view=latency");
  await hasState(page, "routes", "ok");
  await stack.tallyd.stop("SIGKILL");
  await hasState(page, "routes", "stale");
  await shows(page, "#routes", /Stale: last updated \d\d:\d\d:\d\d[^]*\/today/);
  await shows(page, "#live", "Unavailable since");
  await page.click("#routes [data-csv]");
  await shows(page, "#message", "The download failed");
  await stack.startTallyd({ role: "serve", secrets: 'admin_token = "rotated"' });
  await shows(page, "#message", "no longer accepted");
  await hasState(page, "overview", "locked");
});

pageTest("the page recovers once a restart switches the admin routes on, though its notice was dismissed", async (page) => {
  await stack.tallyd.stop("SIGKILL");
  await stack.startTallyd({ role: "serve", secrets: "" });
  await open(page, "");
  await shows(page, "#message", "switched off");
  await page.click("[data-dismiss]");
  for (let tries = 0; tries < 2; tries++) await page.waitForResponse(/admin\/latency\/objectives/);
  assert.equal(await page.innerText("#message"), "");
  assert.ok(await page.isVisible("#forget"));
  await shows(page, "#board", "Inn");
  await stack.tallyd.stop("SIGKILL");
  await stack.startTallyd({ role: "serve" });
  await lists(page, ".chips a", ["Popular accommodations", "first", "second"]);
  await becomes(() => page.innerText("#message"), "");
});
