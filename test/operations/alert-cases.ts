/** Values are in promtool's notation, one a minute. */
interface AlertCase {
  /** The minute at which the alert is looked at. */
  at: number;
  fault: Record<string, string>;
  nearMiss: Record<string, string>;
  /** Every broker replica reports it, and it must still be one alert. */
  shared?: boolean;
}

const on = (series: string, at: number, fault: string, nearMiss: string, shared = false): AlertCase => ({
  at,
  fault: { [series]: fault },
  nearMiss: { [series]: nearMiss },
  shared,
});

const refusals = (verdict: string, reason: string) => `rpc_refusals_total{verdict="${verdict}",reason="${reason}"}`;
const CALLS = { 'rpc_calls_total{method="ContextService/Append",verdict="PASS"}': '0+100x20' };
const lag = (slow: number) => ({
  'event_loop_lag_seconds_bucket{le="0.25"}': `0+${600 - slow}x20`,
  'event_loop_lag_seconds_bucket{le="1"}': '0+600x20',
  'event_loop_lag_seconds_bucket{le="+Inf"}': '0+600x20',
});
const ONCE = '0 0 0 1x20';
const LONG_AGO = '1x20';
const DAY = 86_400;

export const ALERT_CASES: Record<string, AlertCase> = {
  PhaselockDependencyDown: on('dependency_up{dependency="store"}', 4, '1 0x9', '1 1 1 0 0 1'),
  PhaselockErrors: {
    at: 15,
    fault: { ...CALLS, [refusals('ERROR', 'STORE_UNAVAILABLE')]: '0+6x20' },
    nearMiss: {
      ...CALLS,
      [refusals('ERROR', 'STORE_UNAVAILABLE')]: '0+4x20',
      [refusals('ERROR', 'CANCELLED')]: '0+50x20',
      [refusals('FAIL', 'GRANT_SPENT')]: '0+50x20',
    },
  },
  PhaselockOverloaded: on(refusals('ERROR', 'OVERLOADED'), 12, '0+1x20', ONCE),
  PhaselockEventLoopLag: { at: 15, fault: lag(30), nearMiss: lag(3) },
  PhaselockClockSkew: on('clock_skew_seconds{clock="store",against="authority"}', 6, '-2x9', '-0.9x9'),
  PhaselockCertificateExpiring: on('certificate_expiry_timestamp_seconds', 5, '780x9', '780 780 780 780 4000x9'),
  PhaselockHandshakesRefused: on('tls_handshakes_refused_total', 18, '0+1x20', ONCE),
  PhaselockPolicyExpiring: on('policy_expiry_timestamp_seconds', 6, `${6 * DAY}x9`, `${8 * DAY}x9`, true),
  PhaselockPolicyExpiresToday: on('policy_expiry_timestamp_seconds', 6, `${DAY / 2}x9`, `${2 * DAY}x9`, true),
  PhaselockPolicyRefused: on('policy_refusals_total', 5, ONCE, LONG_AGO),
  PhaselockTaskQuarantined: on('tasks{state="quarantined"}', 6, '1x9', '1 1 1 0x9', true),
  PhaselockOutcomeUnknown: on('unknown_outcomes', 6, '1x9', '0 0 0 1x9', true),
  PhaselockApprovalWaiting: on('tasks{state="awaiting_approval"}', 61, '1x70', '1x30 0 1x40', true),
  PhaselockOutboxBacklog: on('outbox_backlog', 6, '1x9', '1 1 0 1x9'),
  PhaselockAttemptsOpen: on('ledger_oldest_attempt_age_seconds', 13, '0+60x20', '0.01x20'),
  PhaselockContextsUndeleted: on('undeleted_context_age_seconds', 22, '0+60x30', '2x30', true),
  PhaselockHandleReplayed: on('handle_replays_total', 5, ONCE, LONG_AGO, true),
  PhaselockContextTampered: {
    at: 5,
    fault: { [refusals('FAIL', 'CONTEXT_ROLLED_BACK')]: ONCE },
    nearMiss: { [refusals('FAIL', 'CONTEXT_ROLLED_BACK')]: LONG_AGO, [refusals('FAIL', 'CONTEXT_FULL')]: ONCE },
  },
  PhaselockIdentityDenied: on(refusals('FAIL', 'IDENTITY_DENIED'), 5, ONCE, LONG_AGO),
  PhaselockCheckpointsFailing: on('checkpoint_failures_total', 12, '0+6x20', ONCE),
};
