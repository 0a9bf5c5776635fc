<?xml version="1.0" encoding="utf-8"?>
{% set base = "" if site == PLACEHOLDER else site ~ "/" %}
<feed xmlns="http://www.w3.org/2005/Atom">
  <id>{{ (first.sha256 if first else "") | urn }}</id>
  <title>Releases of {{ projects | join(", ") | truncate(60) or "no package yet" }}</title>
  <updated>{{ releases | map(attribute="updated") | max if releases else "1970-01-01T00:00:00Z" }}</updated>
  <link href="{{ base }}index.html"/>
  <link rel="self" href="{{ base }}feed.xml"/>
  {% for release in releases %}
  <entry>
    <id>{{ (release.page ~ release.uploaded) | urn }}</id>
    <title>{{ release.project }} {{ release.version }}{{ " (yanked)" if release.yanked }}</title>
    <author><name>{{ release.project }}</name></author>
    <published>{{ release.uploaded }}</published>
    <updated>{{ release.updated }}</updated>
    <link href="{{ base }}{{ release.page }}"/>
    {% for channel in release.channels %}
    <category term="{{ channel }}"/>
    {% endfor %}
    <summary type="text">{{ release.files[0].summary }}
Builds: {{ release.variants | map("variant_title") | join(", ") }}.
{%- for reason in release.files | map(attribute="yanked") | select | unique(case_sensitive=true) %}

Yanked: {{ reason }}
{%- endfor %}</summary>
  </entry>
  {% endfor %}
</feed>
