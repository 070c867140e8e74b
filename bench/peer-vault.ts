// The peer for `invoke`: an agent that gets its key through Vault Proxy and then calls the tool itself.
import { freePort } from '../test/support/ports.js';
import { eventually, scratchFolder } from '../test/support/server-process.js';
import { CHARGE, httpsClient, SECRET_PATH, startVaultProgram, type Services } from './services.js';

export async function startVaultPeer({ certificate, vault, toolUrl }: Services) {
  const port = await freePort();
  const config = {
    vault: { address: vault.url, ca_cert: certificate.cert },
    auto_auth: { method: [{ type: 'token_file', config: { token_file_path: vault.tokenFile } }] },
    api_proxy: { use_auto_auth_token: true },
    listener: [
      { tcp: { address: `127.0.0.1:${port}`, tls_cert_file: certificate.cert, tls_key_file: certificate.key } },
    ],
    log_level: 'warn',
  };
  const server = await startVaultProgram('proxy', scratchFolder('vault-proxy'), config, /Vault Proxy started/);
  const [proxy, tool] = [httpsClient(`https://127.0.0.1:${port}`, certificate), httpsClient(toolUrl, certificate)];
  const read = (headers?: Record<string, string>) => proxy('GET', `/v1/secret/data/${SECRET_PATH}`, headers);
  const charge = ({ data }: any) =>
    tool(
      'POST',
      '/charges',
      { authorization: `Bearer ${data.data.value}`, 'content-type': 'application/json' },
      CHARGE,
    );
  await eventually(read);

  return {
    pid: server.pid(),
    stop: () => server.stop(),
    /** Vault's one-time handle: a response-wrapped read, and its unwrapping. */
    async wrapped() {
      const { wrap_info } = await read({ 'x-vault-wrap-ttl': '60s' });
      await charge(await proxy('POST', '/v1/sys/wrapping/unwrap', { 'x-vault-token': wrap_info.token }));
    },
    async reusable() {
      await charge(await read());
    },
  };
}
