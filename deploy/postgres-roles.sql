-- Least-privilege roles for Phaselock. Run it in Phaselock's database as a superuser, before the first
-- `phaselock migrate` and after each one: it grants on the tables that exist, and takes back all else from these roles.
-- It sets no password. Give each role one with \password, or map certificates to them in pg_hba.conf.
--
--   phaselock_owner      owns the tables; only `phaselock migrate` logs in with it
--   phaselock_broker     the broker, and `phaselock restore broker`
--   phaselock_gateway    the gateway, and `phaselock restore gateway`
--   phaselock_retention  `phaselock retention`
BEGIN;

DO $$
DECLARE
  name text;
BEGIN
  FOREACH name IN ARRAY ARRAY['phaselock_owner', 'phaselock_broker', 'phaselock_gateway', 'phaselock_retention'] LOOP
    IF to_regrole(name) IS NULL THEN
      EXECUTE format('CREATE ROLE %I LOGIN', name);
    END IF;
    EXECUTE format('GRANT CONNECT ON DATABASE %I TO %I', current_database(), name);
  END LOOP;
END $$;

CREATE SCHEMA IF NOT EXISTS phaselock_broker AUTHORIZATION phaselock_owner;
CREATE SCHEMA IF NOT EXISTS phaselock_gateway AUTHORIZATION phaselock_owner;

REVOKE ALL ON SCHEMA phaselock_broker, phaselock_gateway
  FROM PUBLIC, phaselock_broker, phaselock_gateway, phaselock_retention;
REVOKE ALL ON ALL TABLES IN SCHEMA phaselock_broker, phaselock_gateway
  FROM PUBLIC, phaselock_broker, phaselock_gateway, phaselock_retention;
GRANT USAGE ON SCHEMA phaselock_broker TO phaselock_broker, phaselock_retention;
GRANT USAGE ON SCHEMA phaselock_gateway TO phaselock_gateway, phaselock_retention;

DO $$
BEGIN
  IF to_regclass('phaselock_broker.tasks') IS NOT NULL THEN
    SET LOCAL search_path = phaselock_broker;

    GRANT SELECT ON ALL TABLES IN SCHEMA phaselock_broker TO phaselock_broker;
    GRANT INSERT ON evidence, checkpoints, consumed_tokens, calls, restores TO phaselock_broker;
    GRANT INSERT, UPDATE ON tasks, coverage TO phaselock_broker;
    GRANT INSERT, UPDATE (bundle, issued_at, expires_at) ON policies TO phaselock_broker;
    GRANT INSERT, UPDATE (state, reservation, operation_digest, consumed_at, receipt_digest) ON handles
      TO phaselock_broker;
    GRANT INSERT, UPDATE, DELETE ON sealed_values TO phaselock_broker;

    GRANT SELECT ON schema_versions, restores TO phaselock_retention;
    GRANT SELECT, DELETE ON tasks, evidence, checkpoints, coverage, handles, calls, consumed_tokens, policies
      TO phaselock_retention;
    GRANT SELECT, INSERT, UPDATE ON archived TO phaselock_retention;
  END IF;

  IF to_regclass('phaselock_gateway.gateway_journal') IS NOT NULL THEN
    SET LOCAL search_path = phaselock_gateway;

    GRANT SELECT ON schema_versions TO phaselock_gateway, phaselock_retention;
    GRANT SELECT, UPDATE (horizon) ON gateway_horizon TO phaselock_gateway, phaselock_retention;
    GRANT SELECT, INSERT, UPDATE (receipt, result) ON gateway_journal TO phaselock_gateway;
    GRANT SELECT, DELETE ON gateway_journal TO phaselock_retention;
  END IF;
END $$;

COMMIT;
