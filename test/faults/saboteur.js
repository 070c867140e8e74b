// Loaded into a daemon with `node --import`, ahead of the built command. It wraps the daemon's ports, takes orders on
// stdin, one JSON object a line, and reports each fault on stdout as it fires. It is plain JavaScript to start fast.
import { writeSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';

const [, main, role] = process.argv;
const load = (path) => import(new URL(`../${path}.js`, pathToFileURL(main)));
const { PhaselockError } = await load('core/errors');
const report = (order) => writeSync(1, `\nFIRED ${order.id}\n`);

let orders = [];
let skew = 0;
const trueNow = Date.now;
Date.now = () => trueNow() + skew;

createInterface(process.stdin).on('line', (line) => {
  const order = JSON.parse(line);
  if (order.action === 'withdraw') orders = orders.filter(({ id }) => id !== order.id);
  else if (order.action !== 'skew') orders.push(order);
  else {
    skew = order.ms;
    report(order);
  }
});
// The pipe closes however the run ends.
process.stdin.on('end', () => process.exit(1));

/** `run` does the step, and `lose` is what its caller sees of a lost message. */
async function sabotage(order, run, lose) {
  const { action, when, ms } = order;
  // A fault after a step needs the step to have happened, so a step that fails leaves the order standing.
  const result = when === 'after' ? await run().catch((error) => (orders.push(order), Promise.reject(error))) : null;
  report(order);
  if (action === 'kill') process.kill(process.pid, 'SIGKILL');
  if (action === 'lose') return lose();
  if (action === 'delay') return sleep(ms).then(() => (when === 'after' ? result : run()));
  const late = sleep(ms).then(run);
  late.catch(() => {});
  // A stray message arrives after its sender has given it up.
  if (action === 'stray') return lose();
  return ms < 10 ? run().then(() => late) : run();
}

function wrap(type, method, pointOf, lose, again = (args) => args) {
  const original = type.prototype[method];
  if (!original) throw new Error(`${type.name} has no method ${method} to wrap`);
  type.prototype[method] = function (...args) {
    const point = orders.length > 0 && pointOf(...args);
    const index = orders.findIndex((order) => order.point === point);
    if (index < 0) return original.apply(this, args);
    const run = async () => original.apply(this, again(args));
    return sabotage(orders.splice(index, 1)[0], run, () => lose(...args));
  };
}

const outage = (reason) => () => Promise.reject(new PhaselockError(reason, 'the connection was lost'));
const storeOutage = outage('STORE_UNAVAILABLE');
const wrapEach = (type, port, methods) => {
  for (const method of methods) wrap(type, method, () => `${port}:${method}`, storeOutage);
};

const { ServerCall } = await load('rpc/server-call');
wrap(
  (await load('rpc/dispatcher')).Dispatcher,
  'dispatch',
  (_, path) => `serve:${path.split('/').at(-1)}`,
  (peer) => new Promise(() => peer.disconnect('a message was lost')),
  ([peer, path, payload, call]) => [peer, path, payload, new ServerCall(call.ticket, '', call.deadline)],
);

if (import.meta.url.endsWith('?sqlite')) {
  wrap((await load('database/group-commit')).GroupCommit, 'submit', () => 'database:commit', storeOutage);
  if (role === 'sidecar') {
    wrapEach((await load('context/store/sqlite')).SqliteStore, 'store', ['append', 'swap', 'settle', 'read', 'remove']);
  }
} else if (role === 'sidecar') {
  const pointOf = (script) => `store:${/^[a-z]+/.exec(script)[0]}`;
  wrap((await load('context/store/redis-connection')).RedisConnection, 'run', pointOf, storeOutage);
} else {
  const { PostgresTransaction } = await load('database/postgres-transaction');
  const { commit, abandon } = PostgresTransaction.prototype;
  // A commit whose answer is lost here has given its connection back already.
  Object.assign(PostgresTransaction.prototype, {
    async commit() {
      await commit.call(this);
      this.committed = true;
    },
    abandon() {
      if (!this.committed) abandon.call(this);
    },
  });
  wrap(PostgresTransaction, 'commit', () => 'database:commit', storeOutage);
}

if (role === 'sidecar') {
  wrap((await load('sidecar/authority')).Authority, 'ask', (method) => `ask:${method}`, outage('BROKER_UNAVAILABLE'));
  wrapEach((await load('sidecar/transitions/ledger')).Ledger, 'ledger', ['start', 'end']);
} else if (role === 'broker') {
  // An invoke makes two changes, and only the first counts against a tenant.
  const pointOf = ({ call, tenant }) => `change:${call !== 'Invoke' ? call : tenant ? 'reserve' : 'outcome'}`;
  wrap((await load('broker/tasks/tasks')).Tasks, 'change', pointOf, storeOutage);
} else {
  wrapEach((await load('gateway/journal')).Journal, 'journal', ['claim', 'finish']);
}
