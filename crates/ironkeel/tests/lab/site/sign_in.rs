//! Tokens from node-oidc-provider, and what the API server grants them.

use super::put;
use crate::checks::openssl::make_server;
use crate::harness::{API, Lab, PATIENCE, Run, Running, eventually, require};

/// Whoever `login_hint` names is signed in at once, and is in the group of that name.
const PROVIDER: &str = "
import Provider from 'oidc-provider';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
const [address, files] = process.argv.slice(1), issuer = `https://${address}:8443`;
const provider = new Provider(issuer, {
  clients: ['kubernetes', 'other'].map(client_id => ({
    client_id, redirect_uris: [issuer], response_types: ['id_token'], grant_types: ['implicit'], token_endpoint_auth_method: 'none',
  })),
  claims: { openid: ['sub', 'groups'] },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, groups: [accountId] }) }),
  ttl: { IdToken: ctx => ctx.oidc.account.accountId === 'visitors' ? 20 : 3600 },
  features: { devInteractions: { enabled: false } },
});
createServer({ cert: readFileSync(`${files}.crt`), key: readFileSync(`${files}.key`) }, async (request, response) => {
  if (!request.url.startsWith('/interaction/')) return provider.callback()(request, response);
  const { params } = await provider.interactionDetails(request, response), accountId = params.login_hint;
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope('openid');
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}).listen(8443, address);
";

/// Also names it in the file, with its CA among the trusted ones.
pub fn start(lab: &Lab, address: &str) -> Running {
    make_server(lab, "issuer", address);
    let node = lab.on_network("oidc-node --input-type=module -e").arg(PROVIDER);
    let server = node.arg(address).arg(lab.scratch("issuer")).spawn();
    lab.add_section(&format!(
        "trustedCAs: [../issuer-ca.crt]\noidc: {{issuer: 'https://{address}:8443', clientId: kubernetes, bindings: [\
         {{group: developers, role: edit, namespaces: [default]}}, {{group: visitors, role: view}}]}}"
    ));
    eventually("the provider answers", PATIENCE, || {
        curl(lab, "jwks").attempt().map_err(|_| server.printed())
    });
    server
}

fn issuer(lab: &Lab) -> String {
    lab.line("oidc: ").split('\'').nth(1).expect("an issuer").to_owned()
}

fn curl(lab: &Lab, path: &str) -> Run {
    let curl = lab.on_network("curl -fsSL --max-time 20 -b /dev/null --cacert");
    curl.arg(lab.scratch("issuer-ca.crt")).arg(format!("{}/{path}", issuer(lab)))
}

/// Writes the kubeconfig `name`, with a token for `client`.
fn sign_in(lab: &Lab, name: &str, client: &str) {
    let query = format!("client_id={client}&login_hint={name}&redirect_uri={}", issuer(lab));
    let page = curl(
        lab,
        &format!(
            "auth?{query}&response_type=id_token&response_mode=form_post&scope=openid&nonce=1"
        ),
    )
    .out();
    let token =
        page.split("name=\"id_token\" value=\"").nth(1).and_then(|rest| rest.split('"').next());
    let config = serde_json::json!({
        "clusters": [{"name": "c", "cluster": {"server": API, "certificate-authority": lab.fetch("cp1", "/etc/kubernetes/pki/ca.crt")}}],
        "users": [{"name": "u", "user": {"token": token.expect("a token in the form")}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    });
    put(lab, name, &config.to_string());
}

fn kubectl(lab: &Lab, name: &str, words: &str) -> Run {
    lab.kubectl("--kubeconfig").arg(lab.scratch(name)).words(words)
}

pub fn a_token_gets_its_groups_rights_and_no_more(lab: &Lab) {
    sign_in(lab, "developers", "kubernetes");
    // The API server fetches the provider's keys in the background.
    let me = eventually("the token is known", PATIENCE, || {
        kubectl(lab, "developers", "auth whoami").attempt()
    });
    assert!(me.contains("[oidc:developers system:authenticated]"), "{me}");
    kubectl(lab, "developers", "create configmap mine").ok();
    for beyond in ["-n kube-system get pods", "get nodes", "get rolebindings"] {
        kubectl(lab, "developers", beyond).fails().says("Forbidden");
    }
    sign_in(lab, "system:masters", "kubernetes");
    kubectl(lab, "system:masters", "get pods").fails().says("Forbidden");
    sign_in(lab, "developers", "other");
    kubectl(lab, "developers", "get pods").fails().says("must be logged in");

    let config = lab.ironkeel("kubeconfig --oidc").ok();
    config.says(&format!("--oidc-issuer-url={}", issuer(lab))).never_says("client-key");
}

pub fn an_expired_token_gets_none(lab: &Lab) {
    sign_in(lab, "visitors", "kubernetes");
    kubectl(lab, "visitors", "get pods -A").ok();
    kubectl(lab, "visitors", "get secrets").fails().says("Forbidden");
    eventually("the token has expired", PATIENCE, || {
        let asked = kubectl(lab, "visitors", "get pods -A").run();
        require(asked.mentions("must be logged in"), asked)
    });
    lab.exec("cp1", "journalctl --unit=kube-apiserver").ok().says("token is expired");
}

pub fn a_binding_leaves_with_its_entry(lab: &Lab) {
    sign_in(lab, "developers", "kubernetes");
    kubectl(lab, "developers", "get pods").ok();
    lab.edit("{group: developers, role: edit, namespaces: [default]}, ", "");
    lab.apply().ok();
    kubectl(lab, "developers", "get pods").fails().says("Forbidden");
}
