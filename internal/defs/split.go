package defs

import (
	"cmp"
	"maps"
	"slices"
)

// Part is what a file says of one virtual host.
type Part struct {
	Name string // empty if the file names no virtual host
	// The Document has the virtual host's entries. Its settings, from wherever the
	// file has them, are in the section "vhosts". It is for one Plan.
	*Document
}

// Split sorts a file's entries by virtual host, in one pass, and returns the parts
// by name. If into is not empty, all go to the virtual host of that name.
func (d *Document) Split(into string) ([]Part, error) {
	if err := (&loader{doc: d}).skipOtherSections(); err != nil {
		return nil, err
	}
	parts := make(map[string]*Document)
	put := func(host, section string, e *entry) {
		host = cmp.Or(into, host)
		if parts[host] == nil {
			parts[host] = &Document{text: d.text, parsed: make(map[string][]*entry)}
		}
		parts[host].parsed[section] = append(parts[host].parsed[section], e)
	}
	head := d.topLevel("original_vhost_name", "metadata") // its limits are among the parameters too
	original := head.text("original_vhost_name")
	if head.err != nil {
		return nil, d.at(head.offset, head.err)
	}
	if original != "" || head.fields["metadata"] != nil {
		head.fields["name"], head.what = cmp.Or(into, original), "the file"
		put(original, "vhosts", head)
	}
	var unnamed *entry
	for _, section := range topologySections {
		err := d.each(section, func(e *entry) {
			host := e.text("vhost")
			if section == "vhosts" {
				host = e.required("name")
				e.fields["name"] = cmp.Or(into, host)
			}
			if host == "" {
				unnamed = cmp.Or(unnamed, e)
			}
			delete(e.fields, "vhost")
			put(host, section, e)
		})
		if err != nil {
			return nil, err
		}
	}
	if rest := parts[""]; rest != nil && len(parts) > 1 {
		delete(parts, "")
		if len(parts) > 1 {
			return nil, d.at(cmp.Or(unnamed, head).offset, invalid("vhost: it is missing, and the file has several"))
		}
		for _, only := range parts {
			for section, entries := range rest.parsed {
				only.parsed[section] = append(only.parsed[section], entries...)
			}
		}
	}
	var sorted []Part
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		sorted = append(sorted, Part{name, parts[name]})
	}
	return sorted, nil
}
