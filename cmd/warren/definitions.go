package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/warren/warren/internal/defs"
)

func readDefinitions(path string) (*defs.Document, error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return defs.Read(f)
}

// nameMainHost returns the name of the virtual host that -data keeps in its own file, and
// the name for it in the printed URL. The two differ where a definitions file has one
// virtual host and nothing else names any: that one also answers as "/".
func nameMainHost(fromFlag string, doc *defs.Document) (name, printed string, err error) {
	var inFile []string
	if doc != nil {
		parts, err := doc.Split("")
		if err != nil {
			return "", "", err
		}
		for _, p := range parts {
			if p.Name != "" {
				inFile = append(inFile, p.Name)
			}
		}
	}
	chosen := cmp.Or(fromFlag, os.Getenv(imageVHostVariable))
	switch {
	case fromFlag != "" && len(inFile) > 0 && !slices.Contains(inFile, fromFlag):
		return "", "", fmt.Errorf("it has no virtual host %q, which -vhost names; it has %.255q", fromFlag, inFile[:min(len(inFile), 20)])
	case chosen == "" && len(inFile) == 1:
		return inFile[0], "/", nil
	}
	return cmp.Or(chosen, "/"), cmp.Or(chosen, "/"), nil
}
