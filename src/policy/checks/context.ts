// Limits, labels and detectors.
import { RE2JS } from 're2js';
import { messageOf } from '../../core/errors.js';
import type { Path } from '../../core/problems.js';
import { isSourceKind } from '../../core/source-kinds.js';
import { instructionsOf, type ResultRules } from '../policy.js';
import type { Tokenizer } from '../tokenizer.js';
import type { Review } from './review.js';

const ROOM_FOR_A_MESSAGE = 16;
const DEMOTABLE_KINDS = ['user_request', 'privileged_intermediate'];

export async function checkLimits(review: Review, tokenizer: Tokenizer): Promise<void> {
  const { policy } = review;
  const { context, limits } = policy;
  if (policy.minimumVersion > policy.version) {
    review.report(['minimumVersion'], 'is above the version, which would stop every task', 'raise the version');
  }
  if (context.maxItemBytes > context.maxBytes) review.report(['context', 'maxItemBytes'], 'is more than maxBytes');
  if (limits.maxGrants > limits.maxHandles) {
    review.report(
      ['limits', 'maxGrants'],
      'is more than maxHandles, but each grant needs a handle',
      'raise maxHandles',
    );
  }
  for (const [name, phase] of Object.entries(policy.phases)) {
    const tokens = await tokenizer.count(instructionsOf(policy, phase));
    if (tokens + ROOM_FOR_A_MESSAGE <= context.maxTokens) continue;
    review.report(
      ['phases', name, 'instructions'],
      `with the invariants they take ${tokens} of ${context.maxTokens} tokens, which leaves no room for a message`,
      'shorten them, or raise context.maxTokens',
    );
  }
}

export function checkResultRules(review: Review, path: Path, { labels, fields }: ResultRules): void {
  labels.forEach((label, index) => review.label([...path, 'labels', index], label));
  for (const [pointer, label] of Object.entries(fields)) review.label([...path, 'fields', pointer], label);
}

export function checkLabels(review: Review): void {
  const { labels, operations, localTools } = review.policy;
  const sources = new Set([...DEMOTABLE_KINDS, ...Object.keys(operations), ...Object.keys(localTools)]);
  for (const [name, { demoteFrom }] of Object.entries(labels)) {
    if (isSourceKind(name)) review.report(['labels', name], 'is the name of a source kind', 'choose another');
    demoteFrom.forEach((source, index) => {
      if (!sources.has(source))
        review.unknown(['labels', name, 'demoteFrom', index], source, 'source', () => [...sources]);
    });
  }
}

/** Assertions such as `\b` and `^` look one character each way, so these neighbours stand for all. */
const NEIGHBOURS = ['a', ' ', '\n'];

function matchesEmpty(pattern: string): boolean {
  const sides = [
    { pattern: '', texts: [''] },
    { pattern: '(?s:.)', texts: NEIGHBOURS },
  ];
  return sides.some((before) =>
    sides.some((after) => {
      const between = RE2JS.compile(`${before.pattern}(?:${pattern})${after.pattern}`);
      return before.texts.some((left) => after.texts.some((right) => between.matches(left + right)));
    }),
  );
}

export function checkDetectors(review: Review): void {
  for (const [name, { pattern, label }] of Object.entries(review.policy.detectors)) {
    review.label(['detectors', name, 'label'], label);
    const path = ['detectors', name, 'pattern'];
    try {
      RE2JS.compile(pattern);
      if (matchesEmpty(pattern)) review.report(path, 'can match empty text', 'use + where it has * or ?');
    } catch (error) {
      review.report(path, messageOf(error), 'patterns are RE2, which has no look-around or back-references');
    }
  }
}
