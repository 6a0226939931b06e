// npm's oidc-provider on loopback, with a sign-in page that loads nothing and asks for no password.
// Usage: node provider.mjs PORT CLIENT_JSON ACCOUNTS_FILE [KEY_AND_CERTIFICATE_FILE]
import { generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { json, text } from "node:stream/consumers";

const { default: Provider } = await import(`${process.env.CEDE_NODE_MODULES}/oidc-provider/lib/index.js`);
const [port, client, accountsFile, pemFile] = process.argv.slice(2);
const pem = pemFile && readFileSync(pemFile);
const issuer = `${pem ? "https" : "http"}://localhost:${port}`;
const HOUR = 3600;

// Read at each use, so that a test can change an account.
const account = (id) => JSON.parse(readFileSync(accountsFile))[id];

// Each start has a new key.
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const kid = randomUUID();

const provider = new Provider(issuer, {
  clients: [{ ...JSON.parse(client), grant_types: ["authorization_code", "refresh_token"] }],
  jwks: { keys: [{ ...privateKey.export({ format: "jwk" }), kid }] },
  claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
  conformIdTokenClaims: false,
  // The browser never sends this provider's own session back, so each sign-in chooses its account.
  cookies: { keys: [randomUUID()], long: { path: "/nowhere" } },
  features: { devInteractions: { enabled: false }, rpInitiatedLogout: { enabled: false } },
  pkce: { required: () => true },
  findAccount: (_, sub) => account(sub) && { accountId: sub, claims: () => ({ ...account(sub), sub }) },
  issueRefreshToken: (_, __, code) => code.scopes.has("offline_access") && account(code.accountId).is_renewed,
  rotateRefreshToken: true,
  renderError: (context, error) => (context.body = error),
  ttl: {
    ...Object.fromEntries(["AccessToken", "Grant", "Interaction", "RefreshToken", "Session"].map((kind) => [kind, HOUR])),
    IdToken: (_, token) => account(token.available.sub).token_seconds,
  },
});

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end(`<!doctype html><title>Provider</title><link rel="icon" href="data:,"><form method="post">
      <label><span>Account</span><input name="account"></label> <button>Allow</button> <button name="deny">Deny</button></form>`);
  }
  const form = new URLSearchParams(await text(request));
  if (form.has("deny")) return provider.interactionFinished(request, response, { error: "access_denied" });
  const accountId = form.get("account");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

// Signs any claims, for tokens that no sign-in would give.
async function mint(request, response) {
  const part = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const now = Math.floor(Date.now() / 1000);
  const signed = `${part({ alg: "RS256", kid })}.${part({ iss: issuer, iat: now, exp: now + HOUR, ...(await json(request)) })}`;
  response.end(`${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`);
}

let isClosed = false;
const standard = provider.callback();
const server = pem ? https.createServer({ key: pem, cert: pem }) : http.createServer();
server.on("request", (request, response) => {
  isClosed = { "/close": true, "/open": false }[request.url] ?? isClosed;
  if (isClosed) return response.writeHead(503).end();
  const own = { interaction: interact, mint }[request.url.split("/")[1]];
  (own ?? standard)(request, response).catch((error) => response.writeHead(500).end(String(error)));
});
server.listen(port, "127.0.0.1");
