"""Writes random chat templates with what transformers renders from them, for `tests/text`.

The committed file: templates.py --seed 1 --count 650 templates.json
"""

import argparse
import json
import random
import re
import warnings
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "image_token": "<image>"}
CONVERSATIONS = [
    [("user", "Hi <b> & 'you'")],
    [("system", " Be brief.\r\n"), ("user", 'Caf\u00e9 {{ 1 }} \\ "\U0001f600"\n\n')],
    [("user", "a, b"), ("assistant", "<think>\nhm\n</think>\n\nOK"), ("user", "")],
]

# A grammar. `$s` is a string, `$i` an integer, `$f` a float, `$b` a boolean, `$l` a list, `$d` a
# dictionary, `$g` something to loop over, `$a` anything, `$t` a statement, `$w` white space and `$c`
# its control. Each has its leaves, and then its other forms, between `;;` or line ends.
GRAMMAR = {
    "s": (
        r"""'' ;; 'a' ;; 'b' ;; ' ' ;; ',' ;; 'user' ;; 'role' ;; 'items' ;; "it's" ;; 'a "b" <c> & \'d\''
        ' two  Words\n' ;; 'a,b,,c' ;; 'x\r\ny\n\nz\x0c' ;; 'é中\U0001F600\u200b\xa0e\u0301' ;; 'ßΣΑΣ o-k'
        '\a\v\/\q\\\0\x1f\x7f\t' ;; '12' ;; ' -3.50 ' ;; '1e3' ;; 'a' 'b' ;; bos_token ;; image_token
        messages[0].content ;; messages[-1]['content'] ;; messages[0].role""",
        """($s + $s) ;; ($a ~ $a) ;; ($s * $i) ;; $s[$i:] ;; $s[:$i] ;; $s[$i:$i:$i] ;; $s[::-1] ;; $s[$i]
        $s.strip() ;; $s.lstrip($s) ;; $s.rstrip($s) ;; $s.strip($s) ;; $s.upper() ;; $s.lower() ;; $s.title()
        $s.capitalize() ;; $s.replace($s, $s) ;; $s.replace($s, $s, $i) ;; $s.join($s.split()) ;; $s.join($l)
        $s.removeprefix($s) ;; $s.removesuffix($s) ;; $s.center($i + 9, '*') ;; $s.ljust($i) ;; $s.rjust($i)
        $s.zfill($i) ;; ($a|string) ;; ($a|trim) ;; ($s|trim($s)) ;; ($a|upper) ;; ($a|lower) ;; ($a|title)
        ($a|capitalize) ;; ($s|center($i + 6)) ;; ($a|replace($a, $a)) ;; ($s|replace($s, $s, count=$i))
        ($g|join) ;; ($g|join($a)) ;; (messages|join('|', attribute='role')) ;; ($s|reverse) ;; ($s|indent)
        ($s|indent($i, $b)) ;; ($s|indent($s, blank=$b)) ;; ($a|tojson) ;; ($a|tojson($b))
        ($d|tojson(indent=$i)) ;; ($l|tojson(indent=$s)) ;; ($d|tojson(sort_keys=true, ensure_ascii=$b))
        ($d|tojson(separators=($s, $s))) ;; (($s + $s|safe)|string ~ '') ;; ($a|e ~ '') ;; (($s|e + $s) ~ '')
        ('%s|%r|%%' % ($a, $a)) ;; ('%5s' % $a) ;; ('%-4d|%03d|%.2f' % ($i, $i, $f)) ;; ('%(k)s' % $d)
        ('%s: %.1s'|format($a, $s)) ;; '{} {{{}}}'.format($a, $a) ;; '{1!r}{0}{k}'.format($a, $a, k=$a)
        '{:*^7}|{:04d}|{:>8.3f}|{:3}'.format($s, $i, $f, $i) ;; ($s if $b else $s) ;; ($s or $s)""",
    ),
    "i": (
        "0 ;; 1 ;; 2 ;; 3 ;; 7 ;; (-1) ;; (-2) ;; (-5) ;; 0x0A ;; 1_2",
        """($i + $i) ;; ($i - $b) ;; ($i * $i) ;; ($i // $i) ;; ($i % $i) ;; ($i ** 2) ;; (-$i) ;; ($i|abs)
        ($a|length) ;; ($s|length) ;; ($l|count) ;; ($s|int($i)) ;; ($i|round)
        $s.find($s) ;; $s.rfind($s) ;; $s.find($s, $i) ;; $s.count($s) ;; $s.count($s, $i, $i) ;; $s.index($s)
        $l.count($a) ;; $l.index($a) ;; (range($i)|sum) ;; ([$i, $i]|max) ;; (1 + 2 * $i ** 2 - $i)""",
    ),
    "f": (
        "0.0 ;; 1.0 ;; 2.5 ;; (-0.5) ;; 0.1 ;; 1e16 ;; 1.5e-5 ;; 0.0001 ;; 2.675 ;; 123456789.125",
        """($i / $i) ;; ($f + $i) ;; ($f * $f) ;; ($f - $f) ;; ($f // $i) ;; ($i % $f) ;; ($f % $i) ;; ($i ** (-1))
        ($f|round) ;; ($f|round(2)) ;; ($f|round(1, 'ceil')) ;; ($i|round(method='floor')) ;; ($a|float)""",
    ),
    "b": (
        "true ;; False ;; add_generation_prompt ;; (tools is none) ;; (pad_token is defined)",
        """($a == $a) ;; ($a != $a) ;; ($s < $s) ;; ($i <= $f) ;; ($l > $l) ;; ($i < $i <= $i) ;; ($a >= $a)
        ($s in $s) ;; ($a in $g) ;; ($a not in $d) ;; (not $a) ;; (not $a is none) ;; ($a is defined)
        ($a is undefined) ;; ($a is string) ;; ($a is number) ;; ($a is integer) ;; ($a is float)
        ($a is boolean) ;; ($a is true) ;; ($a is not false) ;; ($a is mapping) ;; ($a is sequence)
        ($a is iterable) ;; ($g is sequence) ;; ($a is callable) ;; ($i is odd) ;; ($f is even)
        ($i is divisibleby($i)) ;; ($a is eq($a)) ;; ($a is in($l)) ;; ($a is sameas false) ;; ($a is lower)
        ($s is upper) ;; $s.startswith($s) ;; $s.endswith(($s, $s)) ;; $s.startswith($s, $i) ;; $s.isdigit()
        $s.isalpha() ;; $s.isalnum() ;; $s.isspace() ;; $s.islower() ;; ($d.items is defined)
        ($d['keys'] is defined) ;; ($d.pop is defined) ;; (true if $g else false)""",
    ),
    "l": (
        "[] ;; [3, 1, 2] ;; ['b', 'A', 'a', 'B'] ;; (1,) ;; [[2, 'x'], [1, none]] ;; messages",
        """[$a] ;; [$a, $a] ;; ($a, $a) ;; [$s, $s, $s] ;; ($l + $l) ;; ($l * $i) ;; $l[$i:] ;; $l[$i:$i:$i]
        ($g|list) ;; ($g|list) ;; ($g|list) ;; $s.split() ;; $s.split($s) ;; $s.split($s, $i)
        $s.rsplit($s, 1) ;; $s.rsplit(none, $i) ;; $s.split(maxsplit=$i) ;; $s.splitlines($b)
        $s.partition($s) ;; $s.rpartition($s) ;; ($g|sort) ;; ($l|sort($b, $b)) ;; ($d|dictsort)
        ($d|dictsort(by='value', reverse=$b)) ;; (messages|sort(attribute='content'))""",
    ),
    "d": (
        "{} ;; {'z': 1, 'k': 'v', 'A': 0} ;; {2: none, 1.5: [], true: {}} ;; messages[0]",
        """{'k': $a, 'a': $a} ;; {$s: $a, $s: $a} ;; {$i: $a, $f: $i} ;; dict(z=$a, k=$a) ;; dict($d, k=$a)
        dict($d|items) ;; dict(**$d) ;; dict.fromkeys($g) ;; $d.copy()""",
    ),
    "g": (
        "messages ;; range(3) ;; 'ab' ;; nothing",
        """$l ;; $l ;; $d ;; $s ;; range($i, $i) ;; range($i, $i, $i) ;; $d.items() ;; $d.keys() ;; $d.values()
        ($d|items) ;; ($g|select) ;; ($g|reject('string')) ;; ($l|select('gt', $i)) ;; ($g|map('string'))
        ($g|map('default', $a, true)) ;; ($g|map(attribute='role', default=$a)) ;; ($l|map(attribute='0'))
        (messages|selectattr('role', 'equalto', $s)) ;; ($g|rejectattr('content')) ;; ($g|reverse)
        ($g|unique) ;; (messages|unique(attribute='role')) ;; ($g|batch(2)) ;; ($l|batch(3, $a))
        (tools|selectattr('type'))""",
    ),
    "a": (
        "none ;; nothing ;; documents ;; unk_token ;; x ;; x ;; y ;; ns.v ;; $s ;; $i ;; $f ;; $b ;; $l ;; $d",
        """$s ;; $s ;; $s ;; $i ;; $f ;; $b ;; $b ;; $l ;; $l ;; $d ;; $l[$i] ;; $d[$s] ;; $d.k ;; $a.role
        $d.get($a) ;; $d.get($s, $a) ;; ($g|first) ;; ($g|last) ;; ($g|min) ;; ($l|max) ;; ($a|default($a))
        ($a|d($a, true)) ;; ($a and $a) ;; ($a or $a) ;; ($a if $a) ;; ($a + $a) ;; ($a|int) ;; ($f|int)""",
    ),
    "w": ("", ""),
    "c": ("", ""),
    "t": (
        """{{ $a }} ;; {{ $s }} ;; {{ [$a] }} ;; {{ $l }} ;; {{ $b }} ;; {{ x }}{{ y }} ;; {{ $f }} ;; {{ $i }}
        $w{{$c $s $c}}$w ;; $wtext$w ;; $w{#$c note $c#}$w ;; {% set x = $a %} ;; {% set x, y = $a, $a %}
        {% set ns.v = $a %} ;; $w{%$c set y = 1 $c%}$w ;; $w{%$c raw $c%}$w{{ a }}$w{%$c endraw $c%}$w""",
        """$t$t ;; $t$t$t ;; {% if $a %}$t{% elif $b %}$t{% else %}$t{% endif %}
        $w{%$c if $b $c%}$w$t$w{%$c endif $c%}$w ;; {% for x in $g %}$t{% else %}$t{% endfor %}{{ x }}
        {% for x, y in $d.items() %}{{ x }}={{ y }}$t{% endfor %}
        {% for x in $g if $b %}{{ loop.index }}/{{ loop.length }}{{ loop.last }}{{ loop.revindex0 }}{% endfor %}
        {% for x in $g %}{{ [loop.previtem, loop.nextitem, loop.first, loop.cycle(1, 2)] }}{% endfor %}
        {% for x in $g %}{% if $b %}{% break %}{% elif $b %}{% continue %}{% endif %}$t{% else %}-{% endfor %}
        {% for x in range(4) if ns.v != 1 %}{{ x }}{{ $b and loop.last }}{% set ns.v = x %}{% endfor %}
        {% for x in [$l] recursive %}{{ loop.depth }}{{ loop(x) if x == x|string|list or x in [[]] }}{% endfor %}
        {% for x in [[1, [2]], 3] recursive %}{{ loop.depth0 }}{{ loop(x) if x is iterable }}{% endfor %}
        {% macro m(a, x=$a) %}{{ a }}$t{% endmacro %}$t{{ m($a) }}{{ m(x=$a)|length }}
        {% macro n(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ n(*$l, k=$a) }}
        {% macro o() %}[{{ caller($a) }}]{% endmacro %}{% call(y) o() %}$t{% endcall %}
        {% set y %}$t{% endset %}{{ [y] }} ;; {% set y | trim | upper %} $t{% endset %}{{ y }}
        {% filter replace('a', 'b') %}$t{% endfilter %} ;; {% with x = $a, y = x %}$t{% endwith %}{{ x }}
        $w{%$c generation $c%}$w$t{%$c endgeneration $c%}$w{{ x }}
        {% if $b and $b: %}{{ raise_exception($s) }}{% endif %}""",
    ),
}
FORMS = {
    kind: [re.split(r" ;; |\n *", part) for part in parts]
    for kind, parts in GRAMMAR.items()
}
FORMS["w"] = [
    ["", "", " ", "\n", "\n  ", " \t\n", "\r\n\t", "\r", "\n\n", "\n\u00a0"]
] * 2
FORMS["c"] = [["", "", "-"]] * 2


def expand(rng: random.Random, kind: str, depth: int) -> str:
    form = rng.choice(FORMS[kind][depth > 0 and rng.random() < 0.75])
    # A statement's expressions have a depth of their own.
    return re.sub(
        r"\$(\w)",
        lambda part: expand(
            rng, part[1], rng.randint(0, 2) if kind == "t" != part[1] else depth - 1
        ),
        form,
    )


def generate(rng: random.Random) -> str:
    body = expand(rng, "t", rng.choice([0, 0, 1, 1, 2]))
    return "{% set ns = namespace(v=0) %}" + body if "ns." in body else body


def render(tokenizer: Any, template: str, conversation: int) -> str | None:
    messages = [
        {"role": role, "content": content}
        for role, content in CONVERSATIONS[conversation]
    ]
    try:
        return str(
            tokenizer.apply_chat_template(
                messages,
                chat_template=template,
                tokenize=False,
                add_generation_prompt=True,
            )
        )
    except Exception:  # noqa: BLE001 - a template can raise anything, and then we must refuse it
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=650)
    parser.add_argument("--also", type=Path, help="a folder of .jinja files to add")
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng = random.Random(options.seed)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.BPE()), **TOKENS
    )
    inputs = [
        (generate(rng), rng.randrange(len(CONVERSATIONS))) for _ in range(options.count)
    ]
    for path in sorted(options.also.rglob("*.jinja")) if options.also else []:
        inputs += [(path.read_text(), number) for number in range(len(CONVERSATIONS))]
    cases = [
        (template, number, render(tokenizer, template, number))
        for template, number in inputs
    ]
    # Python prints some objects with their address.
    lines = [
        json.dumps(case) for case in cases if " at 0x" not in (case[2] or "").lower()
    ]
    head = json.dumps({"tokens": TOKENS, "conversations": CONVERSATIONS})[:-1]
    options.output.write_text(head + ', "cases": [\n' + ",\n".join(lines) + "\n]}\n")


if __name__ == "__main__":
    main()
