package pcre

import (
	"regexp/syntax"
	"strings"
)

// Package regexp has no lookaround, and ^(?!amq\.) is among the commonest policies.
// So each lookaround is parsed as a named group, and this file runs the result.
//
// Names are matched under the broker's lock, so the time must be bounded. A library
// that backtracks would need a time limit for that, and the one in dlclark/regexp2
// keeps a goroutine running that fails users' tests under goleak or synctest.

const lookaroundPrefix = "warren_look"

// lookaroundNames end the group's name, by how the lookaround opens.
var lookaroundNames = map[string]string{"(?=": "_ahead", "(?!": "_ahead_not", "(?<=": "_behind", "(?<!": "_behind_not"}

// program is a compiled pattern, or the inside of one of its lookarounds.
type program struct {
	code            *syntax.Prog
	lookarounds     map[uint32]*program // by the capture slot that marks the place of each
	behind, negated bool
}

func compileProgram(tree *syntax.Regexp) (p *program, err error) {
	p = &program{lookarounds: make(map[uint32]*program)}
	if err = p.extractLookarounds(tree); err == nil {
		p.code, err = syntax.Compile(tree.Simplify())
	}
	return p, err
}

// extractLookarounds compiles each lookaround on its own, and leaves an empty group in its place.
func (p *program) extractLookarounds(tree *syntax.Regexp) error {
	if strings.HasPrefix(tree.Name, lookaroundPrefix) {
		look, err := compileProgram(tree.Sub[0])
		look.behind, look.negated = strings.Contains(tree.Name, "_behind"), strings.HasSuffix(tree.Name, "_not")
		p.lookarounds[uint32(2*tree.Cap)], tree.Sub[0] = look, &syntax.Regexp{Op: syntax.OpEmptyMatch}
		return err
	}
	for _, sub := range tree.Sub {
		if err := p.extractLookarounds(sub); err != nil {
			return err
		}
	}
	return nil
}

// search is the state of one match. Positions are between the runes of text.
type search struct {
	text  []rune
	cache map[*program][]result // of each lookaround at each position, so that none runs twice
}

type result struct{ tried, found bool }

func (p *program) matches(name string) bool {
	s := search{[]rune(name), make(map[*program][]result)}
	return s.run(p, 0, len(s.text))
}

// holds reports whether a lookaround is satisfied at a position.
func (s *search) holds(look *program, at int) bool {
	results := s.cache[look]
	if results == nil {
		results = make([]result, len(s.text)+1)
		s.cache[look] = results
		if look.behind {
			s.run(look, 0, len(s.text))
		}
	}
	if !look.behind && !results[at].tried {
		results[at] = result{true, s.run(look, at, at)}
	}
	return results[at].found != look.negated
}

// run reports whether a match of p starts between the positions first and last. It
// simulates the NFA, as package regexp does, and so never backtracks. For a
// lookbehind it instead caches each position at which a match ends.
func (s *search) run(p *program, first, last int) bool {
	seenAt := make([]int, len(p.code.Inst)) // one more than the position at which each instruction last ran
	now, next := make([]uint32, 0, 16), make([]uint32, 0, 16)
	for at := first; at <= len(s.text) && (at <= last || len(now) > 0); at++ {
		if at <= last {
			now = append(now, uint32(p.code.Start))
		}
		for len(now) > 0 {
			pc := now[len(now)-1]
			now = now[:len(now)-1]
			if seenAt[pc] == at+1 {
				continue
			}
			seenAt[pc] = at + 1
			switch inst := &p.code.Inst[pc]; inst.Op {
			case syntax.InstMatch:
				if !p.behind {
					return true
				}
				s.cache[p][at].found = true
			case syntax.InstAlt, syntax.InstAltMatch:
				now = append(now, inst.Out, inst.Arg)
			case syntax.InstNop, syntax.InstCapture, syntax.InstEmptyWidth:
				if s.passes(p, inst, at) {
					now = append(now, inst.Out)
				}
			case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
				if inst.MatchRune(s.rune(at)) {
					next = append(next, inst.Out)
				}
			}
		}
		now, next = next, now
	}
	return false
}

// passes tests an instruction that reads no text.
func (s *search) passes(p *program, inst *syntax.Inst, at int) bool {
	if inst.Op == syntax.InstEmptyWidth {
		return syntax.EmptyOp(inst.Arg)&^syntax.EmptyOpContext(s.rune(at-1), s.rune(at)) == 0
	}
	if look := p.lookarounds[inst.Arg]; inst.Op == syntax.InstCapture && look != nil {
		return s.holds(look, at)
	}
	return true
}

// rune is -1 outside the text, as regexp/syntax expects.
func (s *search) rune(at int) rune {
	if at < 0 || at >= len(s.text) {
		return -1
	}
	return s.text[at]
}
