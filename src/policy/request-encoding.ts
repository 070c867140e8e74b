export type Pair = readonly [name: string, value: string];

export const FORM_TYPE = 'application/x-www-form-urlencoded';

/** An argument's name in the template of a path or a header. */
export const PLACEHOLDER = /\{([^{}]+)\}/g;

/** Escapes all but RFC 3986's unreserved characters, which reads the same in a path, a query and a form. */
export const percentEncode = (text: string): string =>
  encodeURIComponent(text).replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`);

export const encodePairs = (pairs: readonly Pair[]): string =>
  pairs.map(([name, value]) => `${percentEncode(name)}=${percentEncode(value)}`).join('&');

/** Whether a header carries this text unchanged: no control character, and no space at either end. */
export const fitsHeader = (text: string): boolean => !/\p{Cc}|^ | $/u.test(text);

/** Equal for names that a case-blind server takes as one. Both steps are needed: for the long s and the Kelvin sign. */
export const foldCase = (name: string): string => name.toUpperCase().toLowerCase();
