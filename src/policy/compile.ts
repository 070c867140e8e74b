import { parseShape, type YamlSource } from '../core/yaml-file.js';
import { checkDetectors, checkLabels, checkLimits } from './checks/context.js';
import { checkEdges } from './checks/edges.js';
import { checkGrants, checkPhases } from './checks/phases.js';
import { Review } from './checks/review.js';
import { checkSecrets, checkTools } from './checks/tools.js';
import { lower } from './file/lower.js';
import { policyFile } from './file/schema.js';
import type { Policy } from './policy.js';
import { openTokenizer } from './tokenizer.js';

const CHECKS = [checkLabels, checkDetectors, checkSecrets, checkTools, checkGrants, checkPhases, checkEdges];

/** Throws one UsageError with every mistake of shape or, if there is none, with every mistake of meaning. */
export async function compilePolicy(source: YamlSource): Promise<Policy> {
  const file = parseShape(source, policyFile);
  const tokenizer = await openTokenizer(file.context.tokenizer);
  const review = new Review(file, lower(file, tokenizer.digest));
  await checkLimits(review, tokenizer);
  for (const check of CHECKS) check(review);
  if (review.problems.length > 0) throw source.explain(review.problems);
  return review.policy;
}
