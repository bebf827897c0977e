import pytest

from retape.cassettes.http.header_roles import cookie_role, role

HEADERS = {
    "selector": "stripe-account x-tenant-id x-scope-orgid openai-project x-goog-user-project"
    " x-workspace x-organisation-slug x-region x-user-email impersonate-user x-ms-tenantid"
    " login-customer-id x_team_id x-platform-account xero-tenant-id as-user x-on-behalf-of",
    "version": "anthropic-version x-github-api-version stripe-version notion-version x-apiversion",
    "chatter": "user-agent x-amz-user-agent x-stainless-package-version traceparent x-request-id"
    " x-amzn-trace-id x-amz-date x-signature accept-encoding x-retry-count x-fern-sdk-version"
    " x-goog-api-client x-client-version mcp-session-id mcp-protocol-version sec-websocket-version"
    " x-traceloop-sdk-version amz-sdk-invocation-id x-ms-client-request-id editor-version",
    "credential": "authorization x-api-key cookie x-user-token",
    "negotiation": "accept accept-language prefer",
    "other": "anthropic-beta x-dry-run content-type",
}
COOKIES = {
    "chatter": "__cf_bm _cfuvid AWSALBCORS ARRAffinity _ga _ga_X1 BIGipServerpool lb_node ak_bmsc",
    "credential": "session connect.sid JSESSIONID auth_token",
    "other": "cart gallery",
}


@pytest.mark.parametrize(("judge", "names"), [(role, HEADERS), (cookie_role, COOKIES)])
def test_the_words_of_a_name_give_its_role(judge, names):
    expected = {name: kind for kind, text in names.items() for name in text.split()}
    assert {name: judge(name) for name in expected} == expected
