// Plants secrets in real daemons, then searches all that they wrote.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { inspect } from 'node:util';
import Database from 'better-sqlite3';
import { eventually } from '../support/server-process.js';
import { eventOf } from '../tasks/driver.js';
import { ACCESS_TOKEN, API_KEY, CARD, CUSTOMER, IBAN, PASTED } from '../tasks/policy.js';
import { startInstallation, type Running } from './installation.js';

/** The value as bytes, in hex, and in base64 at each of its three alignments. */
function formsOf(value: string): Buffer[] {
  const bytes = Buffer.from(value);
  const base64 = [0, 1, 2].flatMap((skip) =>
    (['base64', 'base64url'] as const).map((encoding) => bytes.subarray(skip).toString(encoding).slice(0, -4)),
  );
  const texts = [
    value,
    encodeURIComponent(value),
    bytes.toString('hex'),
    bytes.toString('hex').toUpperCase(),
    ...base64,
  ];
  const decoded = /^[\w-]{43}$/.test(value) ? [Buffer.from(value, 'base64url')] : [];
  return [...texts.map((text) => Buffer.from(text)), Buffer.from(value, 'utf16le'), ...decoded];
}

describe('what real daemons leave behind', () => {
  let running: Running;
  before(async () => {
    const verbose = { telemetry: { logLevel: 'debug' } };
    running = await startInstallation({ sidecar: verbose, broker: verbose, gateway: verbose });
  });
  after(() => running?.stop());

  const files = (): [string, Buffer][] =>
    readdirSync(running.installation.path('data')).map((name) => [
      name,
      readFileSync(running.installation.path('data', name)),
    ]);
  const placesOf = (value: string, places: [string, Buffer][]) =>
    places.filter(([, bytes]) => formsOf(value).some((form) => bytes.includes(form))).map(([name]) => name);

  it('[H1, H3, H21, L6] holds no secret, content, handle, token or ticket in any database, log, metric or error', async () => {
    const [task] = await running.open();
    const [otp, prose] = ['made-up-otp-5521-9087', 'The quick brown invoice'];
    const planted = new Set([API_KEY, IBAN, CUSTOMER, CARD, PASTED, ACCESS_TOKEN, otp, prose, task.ticket]);
    const errors: unknown[] = [];
    const fails = (call: Promise<unknown>) =>
      call.then(
        () => assert.fail('it passed'),
        (error) => errors.push(error),
      );
    const use = async (operation: string, rules: string[], request = {}) => {
      for (const { handle } of (await task.agent.export()).handles) planted.add(handle);
      const { handles } = await task.call(operation, rules, request);
      for (const { handle } of handles) planted.add(handle);
    };

    await task.say(`${prose}: use ${CARD} and ${PASTED}`);
    await task.agent.put({ grant: 'otp', value: otp });
    await fails(task.agent.put({ grant: 'otp', value: otp }));
    await use('get_invoice', ['read'], { argumentsJson: JSON.stringify({ id: prose }) });
    await use('login', ['read']);
    await use('whoami', ['session']);
    await use('confirm', ['otp']);
    await task.turn(`It goes to ${IBAN} of ${CUSTOMER}.`);
    await fails(task.say(`${PASTED} ${prose} `.repeat(200)));
    for (const argumentsJson of [`{"id": ${IBAN}`, JSON.stringify({ id: [IBAN] })])
      await fails(use('get_invoice', ['read'], { argumentsJson }));
    running.bank.answer({ error: `bad key ${API_KEY}` }, 401);
    await use('get_invoice', ['read']);
    const token = await task.token();
    planted.add(token);
    errors.push(
      await task.agent.apply({ token, summary: IBAN }),
      await task.agent.apply({ token }),
      await task.agent.apply({ token }),
    );
    await fails(task.agent.invoke({ operation: 'charge', handles: [[...planted].at(-2)] }));
    await use('charge', ['card']);
    void running.bank.hold().then((response) => response.destroy());
    await fails(use('create_payment', ['pay', 'payee']));
    const received = JSON.stringify(running.bank.seen);
    for (const value of [API_KEY, IBAN, CARD, ACCESS_TOKEN, otp])
      assert.ok(received.includes(value), 'the tool got it');

    const texts: [string, string][] = [['errors', inspect(errors, { depth: 9, maxStringLength: null })]];
    for (const daemon of running.daemons)
      texts.push([`${daemon.role} log`, daemon.output], [`${daemon.role} metrics`, await daemon.metrics()]);
    texts.push(['evidence', JSON.stringify(await task.events())]);
    const places = [...files(), ...texts.map(([name, text]): [string, Buffer] => [name, Buffer.from(text)])];
    for (const value of planted) assert.deepEqual(placesOf(value, places), [], value);

    // The search does find what is there: ids in the clear, and one that the broker holds only in base64url.
    const { operationId } = (await task.events('context.written'))[0].write;
    const [{ reservation }] = await task.events('call.reserved');
    assert.match(placesOf(task.session, places).join(), /broker\.db.*ledger\.db/);
    assert.match(placesOf(reservation, places).join(), /gateway\.db/);
    assert.match(placesOf('phaselock.context.v1', places).join(), /contexts\.db/);
    assert.match(placesOf(operationId, places).join(), /broker\.db/);
    assert.deepEqual(placesOf('listening', places), ['sidecar log', 'broker log', 'gateway log']);
  });

  it("loses an epoch's wrapped key and sealed values from the broker's files soon after it ends", async () => {
    const [task] = await running.open();
    await task.agent.put({ grant: 'otp', value: 'made-up-otp' });
    const database = new Database(running.installation.path('data', 'broker.db'), { readonly: true });
    const select = (sql: string) => database.prepare(`${sql} WHERE session = ?`).pluck().get(task.session) as string;
    const values = [
      JSON.parse(select('SELECT state FROM tasks')).key.box,
      select('SELECT sealed FROM sealed_values').slice(-40),
    ];
    database.close();
    for (const value of values) assert.notDeepEqual(placesOf(value, files()), []);
    assert.equal(eventOf((await task.move()).receipt).epoch, 2);
    await eventually(() =>
      assert.deepEqual(
        values.flatMap((value) => placesOf(value, files())),
        [],
      ),
    );
  });
});
