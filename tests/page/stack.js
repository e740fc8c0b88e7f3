// A real tallyd, with a Redis and a broker of its own.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { promisify } from "node:util";

export const BINARY = resolve(process.env.TALLYD_TEST_BINARY ?? "target/debug/tallyd");
export const ADMIN_TOKEN = "admin+token/with=signs";
export const INGEST_TOKEN = "ingest-token";
const SECRETS = `admin_token = "${ADMIN_TOKEN}"\ningest_token = "${INGEST_TOKEN}"\njwt_secret = "${"s".repeat(32)}"`;
const ENVIRONMENT = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("TALLYD_")));

/** The server's zone is one in which it is about noon, so that no test runs into midnight. */
const HOURS_AHEAD = 12 - new Date().getUTCHours();
export const ZONE = `Etc/GMT${HOURS_AHEAD > 0 ? "-" : "+"}${Math.abs(HOURS_AHEAD)}`;
export const OFFSET = `${HOURS_AHEAD < 0 ? "-" : "+"}${String(Math.abs(HOURS_AHEAD)).padStart(2, "0")}:00`;
const NOON = Date.now() + HOURS_AHEAD * 3_600_000;

/** @type {(daysAgo?: number) => string} A date in the server's zone. */
export const date = (daysAgo = 0) => new Date(NOON - daysAgo * 86_400_000).toISOString().slice(0, 10);

/** @type {(daysAgo?: number) => string} The same date, as the page writes it. */
export const shownDate = (daysAgo = 0) => new Date(date(daysAgo)).toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });

/** @type {(clock: string, daysAgo?: number) => string} A time in the server's zone; `clock` is before noon. */
export const time = (clock, daysAgo = 0) => `${date(daysAgo)}T${clock}:00${OFFSET}`;

/** @type {<T>(check: () => T | Promise<T>) => Promise<T>} Tries until `check` does not throw, or the deadline passes. */
export async function eventually(check) {
  const deadline = Date.now() + 30_000;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await pause(40);
    }
  }
}

/** @type {(...names: string[]) => string} The first of these programs that is on PATH. */
export function program(...names) {
  const found = names.flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((folder) => resolve(folder, name))).find(existsSync);
  if (!found) throw new Error(`${names[0]} is not on PATH; scripts/page installs it`);
  return found;
}

/** @type {() => Promise<number>} */
async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** @typedef {{stop: (signal?: string) => Promise<void>}} Running */

export class Stack {
  folder = mkdtempSync(join(tmpdir(), "tallyd-page-"));
  settingsFile = join(this.folder, "tallyd.toml");
  /** @type {Running[]} */
  #running = [];

  /** @param {string} tables Further TOML for the settings. */
  async start(tables) {
    [this.port, this.redisPort] = [await freePort(), await freePort()];
    this.url = `http://127.0.0.1:${this.port}/`;
    await this.startRedis();
    // The demo is there for its built-in broker, in which it creates the topics of the rankings too.
    writeFileSync(join(this.folder, "broker.toml"), `http.listen = "127.0.0.1:0"\n${tables}`);
    await this.#spawn(BINARY, ["demo", "--empty", "--config", "broker.toml", "--write-config", "demo.toml"],
      () => (this.brokers = /^brokers = "(.*)"/m.exec(readFileSync(join(this.folder, "demo.toml"), "utf8"))[1]));
    this.tables = tables;
    await this.startTallyd();
  }

  /** @type {() => Promise<{link: string, deployedAt: string}>} A demo with its sample traffic, as its greeting tells of it. */
  async startDemo() {
    writeFileSync(join(this.folder, "sample.toml"), `time_zone = "${ZONE}"\nhttp.listen = "127.0.0.1:0"`);
    let demo;
    await this.#spawn(BINARY, ["demo", "--config", "sample.toml"], (output) => {
      demo = { link: /http:\S+#token=\S+/.exec(output)[0], deployedAt: /changes\?at=([^']+)'/.exec(output)[1] };
    });
    return demo;
  }

  /** @type {(command: string, args: string[], isReady: (output: string) => unknown) => Promise<Running>} */
  async #spawn(command, args, isReady) {
    const child = spawn(command, args, { cwd: this.folder, env: ENVIRONMENT });
    let log = "";
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (log += text));
    await once(child, "spawn");
    const ended = once(child, "exit");
    const running = { stop: async (signal = "SIGTERM") => void (child.kill(signal), await ended) };
    this.#running.push(running);
    await eventually(() => child.exitCode !== null || isReady(log));
    if (child.exitCode !== null) throw new Error(`${command} ${args.join(" ")} ended:\n${log}`);
    return running;
  }

  /** Redis keeps its data across a restart. */
  async startRedis() {
    const args = ["--bind", "127.0.0.1", "--port", String(this.redisPort), "--save", "", "--appendonly", "yes"];
    this.redis = await this.#spawn(program("redis-server", "valkey-server"), args, async () => {
      const socket = connect(this.redisPort, "127.0.0.1");
      await once(socket, "connect").finally(() => socket.destroy());
    });
  }

  /** @param {{role?: "run" | "serve", secrets?: string}} options */
  async startTallyd({ role = "run", secrets = SECRETS } = {}) {
    writeFileSync(this.settingsFile, this.settings(this.tables, secrets));
    this.tallyd = await this.#spawn(BINARY, [role], () => fetch(`${this.url}healthz`));
  }

  /** @type {(tables: string, secrets?: string) => string} */
  settings = (tables, secrets = SECRETS) => `
    namespace = "page"
    time_zone = "${ZONE}"
    redis.url = "redis://127.0.0.1:${this.redisPort}"
    [kafka]
    brokers = "${this.brokers}"
    properties = { "session.timeout.ms" = "6000", "heartbeat.interval.ms" = "500" }
    [http]
    listen = "127.0.0.1:${this.port}"
    ${secrets}
    ${tables}`;

  /** @type {(command: string, args: string[]) => Promise<string>} Runs a program beside the settings, and gives its output. */
  async run(command, args) {
    const { stdout } = await promisify(execFile)(command, args, { cwd: this.folder, env: ENVIRONMENT, timeout: 60_000 });
    return stdout.trim();
  }

  /** @type {(command: "replay" | "send", events: object[], ...options: string[]) => Promise<string>} */
  feed(command, events, ...options) {
    writeFileSync(join(this.folder, "events.jsonl"), events.map((event) => `${JSON.stringify(event)}\n`).join(""));
    return this.run(BINARY, [command, "events.jsonl", ...options]);
  }

  /** @type {(scope: string, expires?: string) => Promise<string>} */
  token = (scope, expires = "1h") => this.run(BINARY, ["token", "--scope", scope, "--expires", expires]);

  async stop() {
    // tallyd goes first and at once: it would wait for its servers. The demo has a Redis to stop.
    await this.tallyd?.stop("SIGKILL");
    await Promise.all(this.#running.map((each) => each.stop()));
    rmSync(this.folder, { recursive: true });
  }
}
