import assert from "node:assert/strict";

import { hasState, pageTest, setUp, shows, stack } from "./harness.js";

let demo;

setUp("", async () => (demo = await stack.startDemo()));

pageTest("in the demo, the deploy can be compared with the week before", async (page) => {
  await page.goto(`${demo.link}&view=latency&at=${demo.deployedAt}&baseline=7d`);
  await shows(page, "#changes .culprit", "POST /payments");
  await hasState(page, "changes", "ok");
  assert.equal(await page.locator("#changes tbody tr").count(), 8);
  assert.doesNotMatch(await page.innerText("#changes tbody"), /new|—/);
}, () => new URL(demo.link).origin);
