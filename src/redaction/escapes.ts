const CONTINUATION = '%[89ab][\\da-f]';

/** The ways in which one character is written as several, as case-insensitive patterns. */
const SYNTAX = {
  backslash: String.raw`\\(?:u[\da-f]{4}|x[\da-f]{2}|["'\\/bfnrt])`,
  percent: `%(?:[cd][\\da-f]${CONTINUATION}|e[\\da-f](?:${CONTINUATION}){2}|f[0-4](?:${CONTINUATION}){3}|[\\da-f]{2})`,
  entity: String.raw`&(?:#\d{1,7}|#x[\da-f]{1,6}|[a-z]{2,16});`,
};

export const EACH_ESCAPE = Object.values(SYNTAX).map((source) => new RegExp(source, 'gi'));
export const BACKSLASH_ESCAPE = new RegExp(SYNTAX.backslash, 'gi');
export const ANY_ESCAPE = new RegExp(Object.values(SYNTAX).join('|'), 'gi');

const AFTER_BACKSLASH: Record<string, string> = { b: '\b', f: '\f', n: '\n', r: '\r', t: '\t' };

const named = (names: string, character: (index: number) => string) =>
  names.split(' ').map((name, index) => [`&${name};`, character(index)] as const);

/** HTML's names for ASCII and Latin-1 characters. */
const ENTITIES = new Map<string, string>([
  ...named(
    'Tab NewLine excl quot num dollar percnt amp apos lpar rpar ast plus comma period sol colon semi lt equals gt ' +
      'quest commat lsqb lbrack bsol rsqb rbrack Hat lowbar grave lcub lbrace verbar vert rcub rbrace euro',
    (index) => '\t\n!"#$%&\'()*+,./:;<=>?@[[\\]]^_`{{||}}€'.charAt(index),
  ),
  ...named(
    'nbsp iexcl cent pound curren yen brvbar sect uml copy ordf laquo not shy reg macr deg plusmn sup2 sup3 acute ' +
      'micro para middot cedil sup1 ordm raquo frac14 frac12 frac34 iquest Agrave Aacute Acirc Atilde Auml Aring ' +
      'AElig Ccedil Egrave Eacute Ecirc Euml Igrave Iacute Icirc Iuml ETH Ntilde Ograve Oacute Ocirc Otilde Ouml ' +
      'times Oslash Ugrave Uacute Ucirc Uuml Yacute THORN szlig agrave aacute acirc atilde auml aring aelig ccedil ' +
      'egrave eacute ecirc euml igrave iacute icirc iuml eth ntilde ograve oacute ocirc otilde ouml divide oslash ' +
      'ugrave uacute ucirc uuml yacute thorn yuml',
    (index) => String.fromCharCode(0xa0 + index),
  ),
]);

/** The character that a match of these patterns stands for, if any. */
export function decodeEscape(escape: string): string | undefined {
  if (escape[0] === '\\') {
    const letter = escape.charAt(1);
    if (escape.length > 2) return String.fromCharCode(parseInt(escape.slice(2), 16));
    return AFTER_BACKSLASH[letter] ?? (letter >= 'B' && letter <= 'T' ? undefined : letter);
  }
  if (escape[0] === '%') {
    if (escape.length === 3) return String.fromCharCode(parseInt(escape.slice(1), 16));
    return Buffer.from(escape.replaceAll('%', ''), 'hex').toString();
  }
  if (escape[1] !== '#') return ENTITIES.get(escape);
  const codePoint = Number(`0${escape.slice(2, -1)}`);
  return codePoint <= 0x10ffff ? String.fromCodePoint(codePoint) : undefined;
}
