import { constants, type KeyObject } from 'node:crypto';
import {
  createSecureContext,
  type DetailedPeerCertificate,
  type SecureContext,
  type SecureContextOptions,
  type TLSSocket,
} from 'node:tls';
import { fail } from '../core/errors.js';
import { Secret } from '../core/secret.js';
import { parseCertificate, type Certificate } from './certificate.js';
import { MAX_CHAIN_LENGTH, verifySvid, type Bundles, type VerifiedSvid } from './svid.js';

/** What a source of identity delivers. Its parts are well formed, but may not belong together. */
export interface Material {
  readonly chain: readonly Certificate[];
  readonly key: KeyObject;
  readonly bundles: Bundles;
}

const toPem = ({ x509 }: Certificate) => x509.toString();

/** An SVID, its key and the bundles, checked against each other. */
export class Credentials {
  readonly svid: VerifiedSvid;
  readonly tlsOptions: Secret<SecureContextOptions>;
  readonly secureContext: SecureContext;

  constructor(readonly material: Material) {
    const { chain, key, bundles } = material;
    this.svid = verifySvid(chain, bundles);
    if (!chain[0]?.x509.checkPrivateKey(key)) fail('IDENTITY_DENIED', 'the key does not belong to the certificate');
    this.tlsOptions = new Secret({
      cert: chain.map(toPem).join(''),
      key: key.export({ format: 'pem', type: 'pkcs8' }),
      ca: [...bundles.values()].flat().map(toPem),
      minVersion: 'TLSv1.3',
      // A resumed session would not be verified again.
      secureOptions: constants.SSL_OP_NO_TICKET,
    });
    this.secureContext = createSecureContext(this.tlsOptions.reveal());
  }

  /** The identity at the other end of a finished handshake, in either direction. */
  verifyPeer(socket: TLSSocket): VerifiedSvid {
    const chain: Certificate[] = [];
    // These links are made by name and prove nothing. A root links to itself.
    let link: Partial<DetailedPeerCertificate> | undefined = socket.getPeerCertificate(true);
    while (link?.raw && chain.length < MAX_CHAIN_LENGTH) {
      chain.push(parseCertificate(link.raw));
      link = link.issuerCertificate === link ? undefined : link.issuerCertificate;
    }
    const peer = verifySvid(chain, this.material.bundles);
    if (socket.isSessionReused()) fail('IDENTITY_DENIED', `${peer.id} resumed a TLS session`);
    if (!socket.authorized) fail('IDENTITY_DENIED', `TLS refused ${peer.id}: ${String(socket.authorizationError)}`);
    return peer;
  }

  /** Whether this SVID is the one that the socket showed to its peer. */
  isShownOn(socket: TLSSocket): boolean {
    const { raw } = (socket.getCertificate() ?? {}) as Partial<DetailedPeerCertificate>;
    return raw !== undefined && this.svid.chain[0]?.x509.raw.equals(raw) === true;
  }
}
