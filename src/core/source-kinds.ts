export const LANES = ['user_visible', 'system_only', 'secret_handles', 'tool_working'] as const;
export type Lane = (typeof LANES)[number];

/** The closed list of source kinds, each with its lane (AID-I-004.007-G003). */
export const LANE_OF = {
  user_request: 'user_visible',
  assistant_turn: 'user_visible',
  tool_result: 'user_visible',
  task_outcome: 'user_visible',
  redacted_summary: 'user_visible',
  trusted_system_policy: 'system_only',
  safety_invariant: 'system_only',
  secret_broker_handle: 'secret_handles',
  tool_result_temp: 'tool_working',
  privileged_intermediate: 'tool_working',
} as const satisfies Record<string, Lane>;

export type SourceKind = keyof typeof LANE_OF;
export const SOURCE_KINDS = Object.keys(LANE_OF) as SourceKind[];

export const isSourceKind = (name: string): name is SourceKind => Object.hasOwn(LANE_OF, name);

/** The label that the built-in credential rules put on what they seal. It needs no declaration. */
export const CREDENTIAL_LABEL = 'credential';
