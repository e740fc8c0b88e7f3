import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { accommodation, reservation, timing } from "./events.js";
import { HOSTILE, alter, becomes, csvOf, fitsPhoneInBothThemes, follow, hasState, lists, open, pageTest, setUp, shows, stack } from "./harness.js";
import { BINARY, shownDate, time } from "./stack.js";

/** A field's name is part of the cause of a rejection, and so of the command that mends it. */
const FIELD = "<img src=x> it's $(echo no) `echo no`";
const LAX = '[rankings.sales]\ntopics = ["sales"]\nitem = "/sku"\npublic = true';
const ORDERS = '[rankings.orders]\ntopics = ["orders"]\nitem = "/sku"\nid = "/order"\nweight = "/units"';

setUp(`${ORDERS}\n${LAX}\nweight = "${FIELD}"\nlabel = "/titel"`, async () => {
  await stack.feed("replay", [accommodation(1, HOSTILE), reservation("r", 1), timing("shop", "/cart", 5, time("09:00"))]);
  // `send` checks records against its own settings, so the bad one gets past only with laxer ones.
  writeFileSync(join(stack.folder, "lax.toml"), stack.settings(LAX));
  const occurredAt = time("09:00");
  const sales = [{ sku: "good", title: "Good", [FIELD]: 1, occurredAt }, { sku: "bad", [FIELD]: "many", occurredAt }];
  await stack.feed("send", sales, "--ranking", "sales", "--config", "lax.toml");
});

pageTest("a rejected record shows its cause", async (page) => {
  await open(page, "view=pipeline");
  await shows(page, "#dead-letters", "1 open");
  await shows(page, "#dead-letters .entry p", `weight (${FIELD}): is not a number`);
  await shows(page, "#letters", /sales:\d at offset \d/);
  assert.match(await csvOf(page, "dead-letters"), /is not a number/);
  await fitsPhoneInBothThemes(page);
});

pageTest("each command has a button that copies it", async (page) => {
  await open(page, "view=pipeline", await stack.token("status"));
  await shows(page, "#dead-letters", "1 open");
  await shows(page, "#health", "/titel");
  const commands = await page.locator(".command").allTextContents();
  const buttons = page.getByRole("button", { name: /^Cop/ });
  assert.ok(commands.length >= 3);
  assert.equal(await buttons.count(), commands.length);

  await page.evaluate(() => document.body.append(document.createElement("textarea")));
  for (const [index, command] of commands.entries()) {
    await buttons.nth(index).press("Enter");
    await becomes(() => buttons.nth(index).textContent(), "Copied");
    await page.fill("textarea", "");
    await page.press("textarea", "ControlOrMeta+v");
    assert.equal(await page.inputValue("textarea"), command);
  }
});

pageTest("the commands that are shown get the record counted, and then nothing is amber", async (page) => {
  await open(page, "view=pipeline");
  await shows(page, "#dead-letters .warn", "1 open");
  const [save, send] = await page.locator("#dead-letters .command").allTextContents();
  const run = (command) => stack.run("sh", ["-c", `tallyd() { "$0" "$@"; }; ${command}`, BINARY]);
  await run(save);
  const file = join(stack.folder, /to-mend-\w+\.jsonl$/.exec(save)[0]);
  writeFileSync(file, readFileSync(file, "utf8").replace('"many"', "2"));
  assert.match(await run(send), /1 read: 1 sent/);
  await run(send);
  await shows(page, "#dead-letters", "None is open");
  await shows(page, "#pipelines [data-key='rankings.sales']", /Reading\s+0\s+0\s+1/);
  await becomes(() => page.locator(":is(#pipelines, #dead-letters) :is(.warn, .bad)").count(), 0);
  await open(page, "ranking=sales&item=bad");
  await shows(page, "#item", "Rank 1 of 2");
  await lists(page, "#board .score", ["2", "1"]);
});

pageTest("pipelines show their partitions, and a source that never had a value is named", async (page) => {
  await open(page, "view=pipeline");
  await shows(page, "#health", /\/titel, the source of label in sales, has never had a value[^]*--ranking sales --dry-run/);
  await follow(page, "rankings.sales");
  await page.reload();
  await shows(page, "#partitions", /sales:0\s+Reading/);
  assert.match(await csvOf(page, "pipelines"), /rankings\.sales/);
});

pageTest("a gap is red only while it is a problem, and hides no worse one", async (page) => {
  let states = ["gap", "behind", "stopped"];
  // The built-in broker cannot be made to delete records, so the gap is added to a real answer.
  await alter(page, "**/admin/status", ({ projections: [first], problems }) => {
    first.partitions[0].gaps.push({ cause: "retention", from: 10, to: 25, noticedAt: time("09:00"), skipped: 0 });
    problems.push(...states.map((state) => ({ state, subject: first.name, cause: "", mend: "" })));
  });
  await open(page, "view=pipeline&pipeline=ranking");
  await lists(page, "#pipelines .bad", ["Stopped", "1"]);
  states = [];
  await lists(page, ":is(#pipelines, #partitions) :is(.warn, .bad)", []);
  await shows(page, "#partitions", /Gap in reservations:0.*offset 10 up to 25[^]*replay FILE --add/);
});

pageTest("a conflict shows its item, what counts and what does not, and its mend", async (page) => {
  await open(page, "view=pipeline");
  await shows(page, "#health", "/titel");
  assert.doesNotMatch(await page.innerText("#health"), /Conflicts/);

  const order = (units, clock) => ({ order: "o1", sku: HOSTILE, units, occurredAt: time(clock) });
  await stack.feed("send", [order(7, "10:00"), order(3, "09:00")], "--ranking", "orders");
  await shows(page, "#health", /rankings\.orders\s+Conflicts[^]*in 1 id\.[^]*declare a version/);
  await lists(page, "#health tbody :is(th, td)", [HOSTILE, shownDate(), "3", "7"]);
  await fitsPhoneInBothThemes(page);

  await open(page, "ranking=orders&id=o1");
  await shows(page, "#explain", /Counted[^]*Conflict\.[^]*declare a version/);
  await lists(page, "#explain .conflicts td", [HOSTILE, shownDate(), "3", "7"]);
  await fitsPhoneInBothThemes(page);
});

pageTest("without Redis each view says unavailable and since when, and then recovers", async (page) => {
  await open(page, "view=latency");
  await shows(page, "#overview", "Requests");
  await shows(page, "#live", "Live");
  await stack.redis.stop();
  await shows(page, "#live .bad", /^Unavailable since 1[23]:\d\d:\d\d$/);
  await hasState(page, "overview", "unavailable");
  await shows(page, "#overview", /Unavailable since 1[23]:\d\d:\d\d\n/);
  assert.doesNotMatch(await page.innerText("#overview"), /0 ms|No requests/);

  const since = await page.innerText("#live");
  // Another second has to begin for a reset to show.
  await page.waitForResponse(/latency\/routes/);
  await follow(page, "Rankings");
  await shows(page, "#board", `${since}. Redis`);
  await page.reload();
  await shows(page, "#board", /Unavailable since .* or earlier.*not a ranking/);
  await shows(page, "#board .score", "—");
  await follow(page, "sales");
  await hasState(page, "board", "unavailable");
  await page.click("#views [data-key=pipeline]");
  await shows(page, "#health", /Redis\s+Unavailable since[^]*Mend: start it/);
  await fitsPhoneInBothThemes(page);
  await follow(page, "Forms");
  await shows(page, "#live", "Unavailable since");

  await stack.startRedis();
  await follow(page, "Response times");
  await shows(page, "#routes", "/cart");
  await shows(page, "#live", "Live");
});

pageTest("a pipeline without a worker says how to start one", async (page) => {
  await stack.tallyd.stop();
  await stack.startTallyd({ role: "serve" });
  await open(page, "view=pipeline");
  await shows(page, "#health", /Degraded[^]*no worker is reading it[^]*Mend: start\s+tallyd worker\s+Copy/);
  await page.getByRole("img", { name: "has problems" }).waitFor();
  await lists(page, "#live .bad", ["Pipeline stopped"]);
  for (const [address, id] of [["ranking=sales", "board"], ["ranking=reservations", "board"], ["view=latency", "overview"]]) {
    await open(page, address);
    await hasState(page, id, "stale");
    await shows(page, `#${id}`, "Stale. Counting has stopped");
  }
});
