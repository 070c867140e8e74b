// The package's `phaselock/evidence` entry.
export { KeyRing } from '../core/keys.js';
export { exportEvidence, type EvidenceSource, type ExportScope } from './export.js';
export type { EvidenceReport, Finding, FindingCode, Status } from './verify/report.js';
export type { EvidenceFile } from './verify/sources.js';
export { verifyEvidence, verifyEvidenceFiles, type VerifyOptions } from './verify/verify.js';
