package node

import (
	"encoding/json"
	"errors"
	"strings"
)

// Tags are a user's or a virtual host's.
type Tags []string

// UnmarshalJSON reads a list, or one string with commas.
func (t *Tags) UnmarshalJSON(text []byte) error {
	var joined string
	if json.Unmarshal(text, &joined) != nil {
		return json.Unmarshal(text, (*[]string)(t))
	}
	*t = nil
	for tag := range strings.SplitSeq(joined, ",") {
		if tag = strings.TrimSpace(tag); tag != "" {
			*t = append(*t, tag)
		}
	}
	return nil
}

// MarshalJSON writes no null.
func (t Tags) MarshalJSON() ([]byte, error) { return json.Marshal(append([]string{}, t...)) }

// UnmarshalJSON also reads a list of pairs, which is how rabbitmqctl writes an object.
func (l *Limits) UnmarshalJSON(text []byte) error {
	var pairs [][2]json.RawMessage
	if json.Unmarshal(text, &pairs) != nil {
		return json.Unmarshal(text, (*map[string]int)(l))
	}
	*l = Limits{}
	for _, pair := range pairs {
		var name string
		var value int
		if err := errors.Join(json.Unmarshal(pair[0], &name), json.Unmarshal(pair[1], &value)); err != nil {
			return err
		}
		(*l)[name] = value
	}
	return nil
}

// MarshalJSON writes no null.
func (l Limits) MarshalJSON() ([]byte, error) {
	if l == nil {
		return []byte("{}"), nil
	}
	return json.Marshal(map[string]int(l))
}
