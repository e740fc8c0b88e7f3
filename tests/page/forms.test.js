import assert from "node:assert/strict";

import { application, form, times } from "./events.js";
import { HOSTILE, LONG, becomes, csvOf, enter, fitsPhoneInBothThemes, follow, hasState, lists, open, pageTest, setUp, shows, stack } from "./harness.js";
import { time } from "./stack.js";

const QUESTIONS = [
  { key: "likes", label: HOSTILE, options: [HOSTILE, "constructor"], public: true },
  { key: "shirt", label: "T-shirt size", options: ["S", "M"] },
];

const LONG_QUESTION = "Which of the evenings that the club offers would suit you best, if it met twice a month? ".repeat(2).trim();
const LONG_OPTION = "Tuesday evening, in the small hall behind the library, unless it is a public holiday";

setUp("", () => stack.feed("replay", [
  form("a", "Hiking club"),
  ...times(10, (n) => application("a", n)),
  { type: "application.withdrawn", formId: "a", applicationId: "a-1", withdrawnAt: time("09:11") },
  application("a", 12, { gender: "m" }),
  form("b", "Reading circle", { questions: [{ key: "when", label: LONG_QUESTION, options: [LONG_OPTION] }] }),
  ...times(2, (n) => application("b", n, { answers: { when: LONG_OPTION } })),
  form("c", "Scholarships", { statisticsVisibility: "private" }), application("c", 1),
  form(HOSTILE, `${HOSTILE} ${LONG}`, { questions: QUESTIONS }),
  ...times(20, (n) => application(HOSTILE, n, { faculty: LONG, answers: { likes: n > 8 ? HOSTILE : "constructor", shirt: "m" } })),
  ...times(30, (n) => form(`z${n + 10}`, `Other ${n}`)),
]));

pageTest("a chosen form survives reload and Back", async (page) => {
  await open(page, "view=forms");
  await shows(page, "#form-exact", "applicants");
  assert.match(page.url(), /&form=./);
  await page.getByRole("link", { name: "Reading circle" }).click();
  await shows(page, "#form-exact", "2 applicants");
  await page.reload();
  await shows(page, "#form-exact", "2 applicants");
  await page.getByRole("link", { name: "Hiking club" }).click();
  await shows(page, "#form-exact", "10 applicants");
  await page.goBack();
  await shows(page, "#form-exact", "2 applicants");
  await hasState(page, "form-public", "masked");
});

pageTest("the public breakdown says that it is of an earlier step, though the sizes agree", async (page) => {
  await open(page, "view=forms&form=a");
  await shows(page, "#form-exact", /Breakdown of all 10[^]*Female\s+9[^]*Male\s+1/);
  await shows(page, "#form-public", /10 applicants at the last release step[^]*Female\s+6–10\s+over 50/);
  assert.doesNotMatch(await page.innerText("#form-public"), /of all/);
});

pageTest("both views name their form, by its id if the title is not public", async (page) => {
  await open(page, "view=forms", "");
  await enter(page, "form", "a");
  for (const id of ["form-public", "form-exact"]) await shows(page, `#${id} h2`, "Form a");
  await hasState(page, "form-exact", "locked");
  await open(page, "view=forms&form=a");
  for (const id of ["form-public", "form-exact"]) await shows(page, `#${id} h2`, "Hiking club");
});

pageTest("questions stay text, and only public ones are in the public view", async (page) => {
  await open(page, `view=forms&form=${encodeURIComponent(HOSTILE)}`);
  await lists(page, "#form-public .body > :last-child :is(h3, th)", [HOSTILE, HOSTILE, "constructor"]);
  await shows(page, "#form-exact", /T-shirt size\s+M\s+20/);
  assert.doesNotMatch(await page.innerText("#form-public"), /T-shirt/);
  assert.match(await csvOf(page, "form-exact"), /T-shirt/);
  assert.doesNotMatch(await csvOf(page, "form-public"), /T-shirt/);
  await fitsPhoneInBothThemes(page);
});

pageTest("forms are searched and paged", async (page) => {
  await open(page, "view=forms");
  await becomes(() => page.locator(".choices li").count(), 25);
  await follow(page, "Next");
  await becomes(() => page.locator(".choices li").count(), 9);
  await enter(page, "q", "reading");
  await lists(page, ".choices a > .name", ["Reading circle"]);
  await shows(page, "#form-title", "Reading circle");
  assert.match(await csvOf(page, "form-list"), /Reading circle/);
  await page.fill("[name=q]", "");
  await becomes(() => page.locator(".choices li").count(), 25);
  await shows(page, "#form-title", "Reading circle");
  await enter(page, "q", "nothing");
  await shows(page, "#form-list", "No form matches");
});

pageTest("a private form is told from a missing one only with a token", async (page) => {
  await open(page, "view=forms&form=c", "");
  await shows(page, "#form-public", "No such public form");
  await open(page, "view=forms&form=c");
  await shows(page, "#form-public", "Private");
  await shows(page, "#form-exact", "1 applicant");
  await open(page, "view=forms&form=missing");
  await shows(page, "#form-exact", "No such form");
});

pageTest("a token for one form opens that form, and no other view", async (page) => {
  await open(page, "", await stack.token(`forms:${encodeURIComponent(HOSTILE)}`));
  await shows(page, "#form-exact", "T-shirt size");
  await lists(page, "#views a", ["Forms"]);
  await enter(page, "form", "a");
  await shows(page, "#form-exact", "Outside your token’s scope");
  await hasState(page, "form-public", "ok");
});

pageTest("the link of another form's token opens that form in the same tab", async (page) => {
  await open(page, "", await stack.token("forms:a"));
  await shows(page, "#form-exact", "10 applicants");
  await open(page, "", await stack.token("forms:b"));
  await shows(page, "#form-exact", /Reading circle[^]*2 applicants/);
  assert.match(page.url(), /form=b$/);
});

pageTest("long questions and options are shown whole, also on a phone", async (page) => {
  await page.setViewportSize({ width: 360, height: 740 });
  await open(page, "view=forms&form=b");
  for (const text of [LONG_QUESTION, LONG_OPTION]) {
    const hiddenPixels = await page.locator("#form-exact .name", { hasText: text }).evaluate((name) => name.scrollHeight - name.clientHeight);
    // Firefox rounds the two heights differently.
    assert.ok(hiddenPixels <= 1, `${hiddenPixels} pixels are hidden`);
  }
});
