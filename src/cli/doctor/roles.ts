/** Each comes after those that it depends on, so the first failure is the one to mend first. */
export const ROLES = ['gateway', 'broker', 'sidecar', 'orchestrator', 'agent'] as const;
export type Role = (typeof ROLES)[number];
