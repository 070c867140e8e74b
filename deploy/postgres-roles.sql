-- Least-privilege roles for Phaselock. Run it once in Phaselock's database as a superuser, before the first
-- `phaselock migrate`, which then gives these roles their rights on each table.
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
GRANT USAGE ON SCHEMA phaselock_broker TO phaselock_broker, phaselock_retention;
GRANT USAGE ON SCHEMA phaselock_gateway TO phaselock_gateway, phaselock_retention;

COMMIT;
