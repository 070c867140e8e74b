// The one reader of policy and configuration files, in YAML or JSON.
import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { Composer, isScalar, Lexer, LineCounter, Parser, type CST, type ErrorCode, type YAMLError } from 'yaml';
import type { z } from 'zod';
import { messageOf, UsageError } from './errors.js';
import { checkShape, formatPath, printable, type Problem } from './problems.js';
import { MAX_DEPTH, TOO_DEEP, YamlData, type Flaw } from './yaml-data.js';

export { checkShape, type Problem } from './problems.js';

const MAX_FILE_BYTES = 8 * 2 ** 20;
/** Bounds the syntax tree, which takes a few hundred bytes for each. */
const MAX_TOKENS = 500_000;
/** The library keeps each with a stack trace, and one quoted text can hold millions. */
const MAX_SYNTAX_ERRORS = 100;
const MAX_SHOWN = 50;

export interface YamlSource {
  readonly name: string;
  /** Plain JSON data; null for an empty file. What an alias repeats is shared, so treat it as read-only. */
  readonly value: unknown;
  /** One error that gives file, line, cause and suggestion for all the problems. */
  explain(problems: readonly Problem[]): UsageError;
}

export interface YamlOptions {
  /** Takes numbers that a double cannot hold, for other people's files, of which only a part is used. */
  readonly roundNumbers?: boolean;
  readonly maxTokens?: number;
}

const SUGGESTIONS: Partial<Record<ErrorCode, string>> = {
  TAB_AS_INDENT: 'indent with spaces',
  BAD_INDENT: 'line it up with its neighbours, and close any open bracket above',
  BLOCK_AS_IMPLICIT_KEY: 'check the indentation, and quote text that holds ": "',
  BAD_DQ_ESCAPE: 'use single quotes around text with backslashes',
  TAG_RESOLVE_FAILED: 'quote text that starts with !',
};

const PASTED = [
  { pattern: /^```/m, message: 'has a Markdown fence', suggestion: 'take out the lines with ```' },
  {
    pattern: /^ *(?:-|[\w-]+:)?\u00a0/m,
    message: 'has a no-break space where YAML needs a plain one',
    suggestion: 'replace each with a space',
  },
];

export async function readYamlFile(path: string, options?: YamlOptions): Promise<YamlSource> {
  const name = printable(path);
  const bytes = await buffer(createReadStream(path, { end: MAX_FILE_BYTES })).catch((error: unknown) => {
    throw new UsageError(`cannot read ${name}: ${printable(messageOf(error))}`);
  });
  if (bytes.length > MAX_FILE_BYTES) throw tooLarge(name);
  let text: string;
  try {
    text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new UsageError(`${name} is not valid UTF-8: save it with that encoding`);
  }
  return parseYaml(text, path, options);
}

const tooLarge = (name: string, most = '8 MiB') => new UsageError(`${name} is too large: the most is ${most}`);

export function parseYaml(input: string, fileName: string, options: YamlOptions = {}): YamlSource {
  const name = printable(fileName);
  if (input.length > MAX_FILE_BYTES) throw tooLarge(name);
  const text = input.replace(/^\uFEFF/, '').replace(/\r\n?/g, '\n');
  const report = (flaws: readonly Flaw[]) => describeFlaws(name, text, flaws);

  const control = text.search(/[^\P{Cc}\t\n\u0085]/u);
  if (control >= 0)
    throw report([{ offset: control, message: 'has a control character', suggestion: 'save it as UTF-8 text' }]);

  // Tokens are counted before any tree is built.
  const { maxTokens = MAX_TOKENS } = options;
  for (let count = 0, lexemes = new Lexer().lex(text); !lexemes.next().done;) {
    if (++count > maxTokens) throw tooLarge(name, `${maxTokens} tokens`);
  }

  function* tokens(): Generator<CST.Token> {
    const parser = new Parser();
    for (const lexeme of new Lexer().lex(text)) {
      for (const token of parser.next(lexeme)) {
        yield token;
        if (token.type === 'error') return;
      }
      if (parser.stack.length > MAX_DEPTH + 2) throw report([{ offset: parser.offset, message: TOO_DEEP }]);
    }
    yield* parser.end();
  }

  // Duplicate keys are found later: the library's own search takes quadratic time.
  const composer = new Composer({ schema: 'core', stringKeys: true, uniqueKeys: false, resolveKnownTags: false });
  const record = composer['onError'] as (...error: unknown[]) => void;
  let recorded = 0;
  composer['onError'] = (...error: unknown[]) => recorded++ < MAX_SYNTAX_ERRORS && record(...error);
  let data: YamlData | undefined;
  for (const { errors, warnings, contents, range } of composer.compose(tokens(), true, text.length)) {
    const [first] = [...errors, ...warnings].toSorted((a, b) => a.pos[0] - b.pos[0]);
    if (first) throw report(explainSyntax(text, first));
    if (!contents || (isScalar(contents) && contents.value === null)) continue;
    if (data)
      throw report([{ offset: range[0], message: 'a second document starts here', suggestion: 'keep one to a file' }]);
    data = new YamlData(contents, options.roundNumbers ?? false);
    if (data.flaws.length > 0) throw report(data.flaws);
  }

  const locate = ({ path, message, suggestion }: Problem): Flaw => ({
    offset: data?.offsetOf(path) ?? 0,
    message: `${path.length > 0 ? `${formatPath(path)}:` : 'the file'} ${message}`,
    suggestion,
  });
  return { name, value: data?.value ?? null, explain: (problems) => report(problems.map(locate)) };
}

/** Later syntax errors follow from the first. What pasting leaves behind is named too, since it is hard to see. */
function explainSyntax(text: string, { pos, message, code }: YAMLError): Flaw[] {
  const flaws = PASTED.flatMap(({ pattern, ...flaw }) => {
    const offset = text.search(pattern);
    return offset < 0 ? [] : [{ offset, ...flaw }];
  });
  return [...flaws, { offset: pos[0], message: message.slice(0, 200), suggestion: SUGGESTIONS[code] }];
}

/** The file's value in the shape of `schema`, or an error that lists everything wrong with it. */
export function parseShape<T extends z.ZodType>(source: YamlSource, schema: T): z.output<T> {
  const result = checkShape(schema, source.value);
  if (!result.ok) throw source.explain(result.problems);
  return result.data;
}

function describeFlaws(name: string, text: string, flaws: readonly Flaw[]): UsageError {
  const counter = new LineCounter();
  counter.addNewLine(0);
  for (const { index } of text.matchAll(/\n/g)) counter.addNewLine(index + 1);
  const described = flaws
    .toSorted((a, b) => a.offset - b.offset)
    .map(({ offset, message, suggestion }) => {
      const { line, col } = counter.linePos(offset);
      return `${name}:${line}:${col}: ${printable(message)}${suggestion ? `\n    ${printable(suggestion)}` : ''}`;
    });
  const lines = [...new Set(described)];
  const heading = lines.length > 1 ? [`${lines.length} problems in ${name}`] : [];
  const rest = lines.length > MAX_SHOWN ? [`and ${lines.length - MAX_SHOWN} more`] : [];
  return new UsageError([...heading, ...lines.slice(0, MAX_SHOWN), ...rest].join('\n'));
}
