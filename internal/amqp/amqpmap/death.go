package amqpmap

import (
	"slices"
	"time"

	"github.com/warren/warren/internal/message"
)

const (
	firstDeath = "x-first-death-"
	lastDeath  = "x-last-death-"
)

// PutDeaths sets x-death, x-first-death-* and x-last-death-* in headers, unless
// there are no deaths. The handler's error is x-warren-error in its entry.
func PutDeaths(headers map[string]any, deaths []message.Death) {
	if len(deaths) == 0 {
		return
	}
	entries, first := make([]any, len(deaths)), deaths[len(deaths)-1]
	for i, d := range deaths {
		entry := map[string]any{
			"queue": d.Queue, "exchange": d.Exchange, "reason": d.Reason, "count": int64(d.Count),
			"time": d.Time.Truncate(time.Second), "routing-keys": convertList(slices.Concat([]string{d.Key}, d.CC)),
		}
		if d.Expiration != "" {
			entry["original-expiration"] = d.Expiration
		}
		if d.Error != "" {
			entry[message.HeaderError] = d.Error
		}
		if entries[i] = entry; d.First {
			first = d
		}
	}
	headers[HeaderDeath] = entries
	for prefix, d := range map[string]message.Death{firstDeath: first, lastDeath: deaths[0]} {
		headers[prefix+"queue"], headers[prefix+"reason"], headers[prefix+"exchange"] = d.Queue, d.Reason, d.Exchange
	}
}

// TakeDeaths is the reverse of [PutDeaths], and removes what it reads. It skips
// entries that are not tables.
func TakeDeaths(headers map[string]any) (deaths []message.Death) {
	entries, _ := headers[HeaderDeath].([]any)
	for _, item := range entries {
		entry, ok := item.(map[string]any)
		if !ok {
			continue
		}
		field := func(name string) string {
			s, _ := entry[name].(string)
			return s
		}
		d := message.Death{
			Queue: field("queue"), Exchange: field("exchange"), Reason: field("reason"),
			Expiration: field("original-expiration"), Error: field(message.HeaderError),
		}
		n, _ := Int(entry["count"])
		d.Count = int(n)
		d.Time, _ = entry["time"].(time.Time)
		d.First = headers[firstDeath+"queue"] == d.Queue && headers[firstDeath+"reason"] == d.Reason
		list, _ := entry["routing-keys"].([]any)
		if keys := texts(list); len(keys) > 0 {
			d.Key, d.CC = keys[0], append(d.CC, keys[1:]...)
		}
		deaths = append(deaths, d)
	}
	if deaths != nil {
		delete(headers, HeaderDeath)
		for _, field := range []string{"queue", "reason", "exchange"} {
			delete(headers, firstDeath+field)
			delete(headers, lastDeath+field)
		}
	}
	return deaths
}
