"""Renders the OpenAPI document as HTML. FastAPI's own page loads scripts from another site."""

from typing import Any

import jinja2

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
}

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ info.title }}</title>
<link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h2 { font: 600 1.1rem ui-monospace, monospace; margin: 2.5rem 0 .5rem }
table { border-collapse: collapse; width: 100%; margin: .75rem 0; table-layout: fixed }
caption { text-align: left; font-weight: 600 }
th, td { text-align: left; vertical-align: top; padding: .25rem .5rem; border-top: 1px solid #8885 }
th { font: 1em ui-monospace, monospace; width: 8rem }
td:first-of-type { width: 14rem }
</style>
{% macro kind(s) -%}
  {% if "$ref" in s %}{% set name = s["$ref"].split("/")[-1] %}<a href="#{{ name }}">{{ name }}</a>
  {% elif s.anyOf %}
    {% for one in s.anyOf %}{{ kind(one) }}{{ " or " * (not loop.last) }}{% endfor %}
  {% elif s.enum %}{{ s.enum | join(", ") }}
  {% elif s.type == "array" %}list of {{ kind(s["items"]) }}
  {% else %}{{ s.format or s.type or "any JSON" }}{% endif %}
{%- endmacro %}
{% macro fields(s, is_request=False) -%}
  {% for name, field in s.properties.items() %}
  <tr><th>{{ name }}<td>{{ kind(field) }}
  <td>{{ field.description }}{{ " Required." if is_request and name in s.required }}
  {% endfor %}
{%- endmacro %}
<main>
<h1>{{ info.title }} {{ info.version }}</h1>
<p>{{ info.description }}
<p><a href="./">Runs</a> · <a href="openapi.json">openapi.json</a>
{% for path, methods in paths.items() %}{% for method, route in methods.items() %}
<h2>{{ method | upper }} {{ path }}</h2>
<p>{{ route.description }}
{% if route.parameters %}<table><caption>Parameters</caption>
{% for p in route.parameters %}
<tr><th>{{ p.name }}<td>{{ kind(p.schema) }}<td>{{ p.description }}
{% endfor %}</table>{% endif %}
{% if route.requestBody %}{% set content = route.requestBody.content %}
<table><caption>Body: {{ content | join(" or ") }}</caption>
{{ fields((content.values() | first).schema, True) }}</table>{% endif %}
<table><caption>Answers</caption>
{% for status, reply in route.responses | dictsort %}
<tr><th>{{ status }}
<td>{% if reply.content %}{{ kind((reply.content.values() | first).schema) }}{% endif %}
<td>{{ reply.description }}
{% endfor %}</table>
{% endfor %}{% endfor %}
{% for name, schema in components.schemas.items() %}
<h2 id="{{ name }}">{{ name }}</h2>
<table>{{ fields(schema) }}</table>
{% endfor %}
</main>
"""


def render(document: dict[str, Any]) -> str:
    return jinja2.Environment(autoescape=True).from_string(_PAGE).render(document)
