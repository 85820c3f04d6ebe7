import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.client.text_calls import fenced, find_call, prompt
from protocol.errors import Invalid

CAT = '{"tool": "Cat", "arguments": {"path": "a"}}'


@pytest.mark.parametrize(
    "reply",
    [
        CAT,
        f'I\'ll read it, "now": {CAT} and then {{think}} some more.',
        f'The config is {{"name": "app", "version": 1}}, so:\n```json\n{CAT}\n```',
        f"As asked:\n{CAT}\nTo repeat: {CAT}",
        f'<think>Maybe {{"tool": "Rm", "arguments": {{}}}}? No.</think>{CAT}',
        f"{prompt([], '')}\n{CAT}",
        f'The form is {{"tool": NAME, "arguments": {{...}}}}, so {CAT}',
        f'An object starts with {{"key" and so on. Here is mine:\n```json\n{CAT}\n```',
        '<tool_call>\n{"name": "Cat", "arguments": {"path": "a"}}\n</tool_call>',
        '{"args": {"path": "a"}, "tool": "Cat"}',
        '{"tool": "Cat", "path": "a"}',
        '{"tool_calls": [{"type": "function", "function": {"name": "Cat", "arguments": "{\\"path\\": \\"a\\"}"}}]}',
    ],
)
def test_the_call_is_found(reply):
    assert find_call(reply) == ("Cat", {"path": "a"})


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("", "no tool call"),
        ('{"name": "app"}', "no tool call"),
        (f"<think>{CAT}", "no tool call"),
        (f'{CAT} or {{"tool": "Ls"}}', "several"),
        (f'{{"tool": "RunChain", "arguments": {{"steps": [{CAT}, {{"tool": "L', "not valid JSON"),
        ("{'tool': 'Ls'}", "not valid JSON"),
        ('{"tool": "Ls", "arguments": [1]}', "must be an object"),
        ('{"a":' * 100_000, "no tool call"),
    ],
    ids=lambda value: value[:20],
)
def test_nothing_is_guessed(reply, reason):
    with pytest.raises(Invalid, match=reason):
        find_call(reply)


@given(st.text(st.sampled_from('ab{}"\\`\n :') | st.characters(codec="utf-8")) | st.just(CAT))
def test_content_arrives_as_sent_and_cannot_close_its_fence(content):
    call = {"tool": "Write", "arguments": {"content": content}}
    assert find_call(f"Here:\n```json\n{json.dumps(call)}\n```") == ("Write", {"content": content})
    wrapped = fenced("Result.", content)
    assert wrapped.count(wrapped.rsplit("\n", 1)[1]) == 2
