import type { Schema } from '../database/database.js';

export const BROKER_SCHEMA: Schema = {
  name: 'broker',
  migrations: [
    [
      `CREATE TABLE policies (
        version BIGINT PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        minimum_version BIGINT NOT NULL,
        issued_at BIGINT NOT NULL,
        expires_at BIGINT NOT NULL,
        bundle TEXT NOT NULL
      )`,

      // `state` is a TaskState as JSON. The other columns are there to find tasks by: `due_at` for the broker's sweep,
      // `chore_at` for the sidecars', and `unchecked` for the next checkpoint. `stage` and `unknown_calls` are for metrics.
      `CREATE TABLE tasks (
        session TEXT PRIMARY KEY,
        tenant TEXT NOT NULL,
        task TEXT NOT NULL,
        closed_at BIGINT,
        store TEXT NOT NULL,
        due_at BIGINT,
        chore_at BIGINT,
        unchecked BIGINT NOT NULL,
        stage TEXT,
        unknown_calls BIGINT NOT NULL DEFAULT 0,
        state TEXT NOT NULL,
        UNIQUE (tenant, task)
      )`,
      'CREATE INDEX tasks_open ON tasks (tenant, task) WHERE closed_at IS NULL',
      'CREATE INDEX tasks_due ON tasks (due_at) WHERE due_at IS NOT NULL',
      'CREATE INDEX tasks_chores ON tasks (store, chore_at) WHERE chore_at IS NOT NULL',
      'CREATE INDEX tasks_held ON tasks (stage, unknown_calls) WHERE stage IS NOT NULL OR unknown_calls > 0',
      'CREATE INDEX tasks_unchecked ON tasks (tenant, session) WHERE unchecked = 1',
      'CREATE INDEX tasks_closed ON tasks (tenant, closed_at, session) WHERE closed_at IS NOT NULL',

      `CREATE TABLE evidence (
        session TEXT NOT NULL,
        seq BIGINT NOT NULL,
        jws TEXT NOT NULL,
        PRIMARY KEY (session, seq)
      )`,

      `CREATE TABLE checkpoints (
        tenant TEXT NOT NULL,
        number BIGINT NOT NULL,
        made_at BIGINT NOT NULL,
        restored_at BIGINT NOT NULL,
        digest TEXT NOT NULL,
        jws TEXT NOT NULL,
        PRIMARY KEY (tenant, number)
      )`,
      // How far checkpoints cover each chain. It is apart from `tasks`, so that making one waits for no task.
      'CREATE TABLE coverage (session TEXT PRIMARY KEY, seq BIGINT NOT NULL, checkpoint BIGINT NOT NULL)',
      // The tenant's evidence up to and including this checkpoint is in archives.
      'CREATE TABLE archived (tenant TEXT PRIMARY KEY, checkpoint BIGINT NOT NULL)',
      'CREATE TABLE restores (restored_at BIGINT PRIMARY KEY)',

      // A session belongs to one tenant and task, and an epoch of it to one phase and policy.
      `CREATE TABLE handles (
        digest TEXT PRIMARY KEY,
        session TEXT NOT NULL,
        epoch BIGINT NOT NULL,
        phase TEXT NOT NULL,
        policy TEXT NOT NULL,
        grant_name TEXT NOT NULL,
        audience TEXT NOT NULL,
        secret TEXT NOT NULL,
        secret_version TEXT NOT NULL,
        issued_at BIGINT NOT NULL,
        expires_at BIGINT NOT NULL,
        state TEXT NOT NULL CHECK (state IN ('ACTIVE', 'RESERVED', 'CONSUMED', 'REVOKED')),
        reservation TEXT,
        operation_digest TEXT,
        consumed_at BIGINT,
        receipt_digest TEXT
      )`,
      'CREATE INDEX handles_of_session ON handles (session, state)',

      // Calls that have ended, so that a repeat gets the recorded result. The numbers are events of the session.
      `CREATE TABLE calls (
        session TEXT NOT NULL,
        call_digest TEXT NOT NULL,
        reserved_seq BIGINT NOT NULL,
        end_seq BIGINT NOT NULL,
        PRIMARY KEY (session, call_digest)
      )`,

      `CREATE TABLE consumed_tokens (
        session TEXT NOT NULL,
        digest TEXT NOT NULL,
        consumed_at BIGINT NOT NULL,
        PRIMARY KEY (session, digest)
      )`,

      `CREATE TABLE sealed_values (
        session TEXT NOT NULL,
        grant_name TEXT NOT NULL,
        sealed TEXT NOT NULL,
        PRIMARY KEY (session, grant_name)
      )`,
    ],
  ],
  grants: {
    phaselock_broker: [
      'SELECT ON ALL TABLES IN SCHEMA phaselock_broker',
      'INSERT ON evidence, checkpoints, consumed_tokens, calls, restores',
      'INSERT, UPDATE ON tasks, coverage',
      'INSERT, UPDATE (bundle, issued_at, expires_at) ON policies',
      'INSERT, UPDATE (state, reservation, operation_digest, consumed_at, receipt_digest) ON handles',
      'INSERT, UPDATE, DELETE ON sealed_values',
    ],
    phaselock_retention: [
      'SELECT ON schema_versions, restores',
      'SELECT, DELETE ON tasks, evidence, checkpoints, coverage, handles, calls, consumed_tokens, policies',
      'SELECT, INSERT, UPDATE ON archived',
    ],
  },
};
