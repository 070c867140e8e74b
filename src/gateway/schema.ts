import type { Schema } from '../database/database.js';

export const GATEWAY_SCHEMA: Schema = {
  name: 'gateway',
  migrations: [
    [
      // `claim` names the one attempt that inserted the row. `receipt` is null while that attempt runs.
      `CREATE TABLE gateway_journal (
        reservation TEXT PRIMARY KEY,
        claim TEXT NOT NULL,
        reserved_at BIGINT NOT NULL,
        deadline BIGINT NOT NULL,
        receipt TEXT,
        result BYTEA
      )`,
      'CREATE INDEX gateway_journal_age ON gateway_journal (reserved_at)',
      'CREATE INDEX gateway_journal_results ON gateway_journal (deadline) WHERE result IS NOT NULL',
      // One row. The journal is complete for reservations made at or after this time, and for no others.
      'CREATE TABLE gateway_horizon (id BIGINT PRIMARY KEY, horizon BIGINT NOT NULL)',
      'INSERT INTO gateway_horizon (id, horizon) VALUES (1, authority_ms())',
    ],
  ],
  grants: {
    phaselock_gateway: [
      'SELECT ON schema_versions',
      'SELECT, UPDATE (horizon) ON gateway_horizon',
      'SELECT, INSERT, UPDATE (receipt, result) ON gateway_journal',
    ],
    phaselock_retention: [
      'SELECT ON schema_versions',
      'SELECT, UPDATE (horizon) ON gateway_horizon',
      'SELECT, DELETE ON gateway_journal',
    ],
  },
};
