// The steps of the protocol, by the names that saboteur.js gives them.
const at = (port: string, names: string) => names.split(' ').map((name) => `${port}:${name}`);

/** One task that appends, exports, invokes, takes both edges, resets and closes passes all of these. */
export const STEPS: Record<string, string[]> = {
  gateway: [...at('serve', 'Execute'), ...at('journal', 'claim finish')],
  broker: [
    ...at('change', 'reserve outcome'),
    ...at('serve', 'Call Record IssueTransition AskEdge Begin Prepare Committed Finish IssueReset'),
    ...at('serve', 'BeginDelete ConfirmDelete'),
  ],
  sidecar: [
    ...at('ask', 'call record askEdge begin prepare committed finish beginDelete confirmDelete'),
    ...at('store', 'append swap read remove'),
    ...at('ledger', 'start end'),
  ],
};

/** With those that only the random workload, or recovery, reaches. */
export const POINTS: Record<string, string[]> = {
  gateway: [...STEPS.gateway, ...at('serve', 'QueryReservation'), 'database:commit'],
  broker: [
    ...STEPS.broker,
    ...at('serve', 'Check MintHandles Abort OpenTask CancelTransition DecideEdge Reconcile CloseTask'),
    ...at('change', 'Sweep'),
    ...at('database', 'commit commit commit'),
  ],
  sidecar: [
    ...STEPS.sidecar,
    ...at('serve', 'Append Export Invoke Mint Apply RequestEdge Reset Close'),
    ...at('store', 'settle'),
    ...at('ask', 'abort'),
  ],
};

/** The two ends of the message that a point sends or serves. */
export function hopOf(role: string, point: string): string {
  const [port, step] = point.split(':');
  if (port === 'ask') return 'sidecar-broker';
  if (port === 'store') return 'sidecar-store';
  if (port !== 'serve') return `${role}-database`;
  if (role !== 'broker') return role === 'gateway' ? 'broker-gateway' : 'agent-sidecar';
  return /Task|Transition|Issue|Decide|Reconcile/.test(step) ? 'orchestrator-broker' : 'sidecar-broker';
}
