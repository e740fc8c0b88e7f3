import { becomes, hasState, lists, pageTest, setUp, shows, stack } from "./harness.js";

let demo;

setUp("", async () => (demo = await stack.startDemo()));

pageTest("in the demo, the deploy can be compared with the week before", async (page) => {
  await page.goto(`${demo.link}&view=latency&at=${demo.deployedAt}&baseline=7d`);
  await shows(page, "#changes .culprit", "POST /payments");
  await hasState(page, "changes", "ok");
  await becomes(() => page.locator("#changes tbody tr").count(), 8);
  await lists(page, "#changes td:has-text('new'), #changes td:has-text('—')", []);
}, () => new URL(demo.link).origin);
