// Package docs_test checks the manual: its Go blocks compile, and its links lead somewhere.
//
// A block is either a whole file, which starts with its package clause, or
// top-level declarations. A page's declarations are compiled together, as one
// file to which the test adds the package clause and the imports.
package docs_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/warren/warren"

// importable is what declarations may use, besides the project's own packages.
var importable = strings.Fields(`
	bufio bytes cmp context crypto/subtle crypto/tls crypto/x509 database/sql encoding/gob encoding/json errors flag fmt
	io io/fs iter log log/slog maps math net net/http net/http/httptest net/url os os/exec os/signal
	path/filepath slices strconv strings sync sync/atomic syscall testing testing/synctest time
	github.com/stretchr/testify/assert github.com/stretchr/testify/require
	go.opentelemetry.io/otel go.opentelemetry.io/otel/attribute go.opentelemetry.io/otel/metric
	go.opentelemetry.io/otel/propagation go.opentelemetry.io/otel/trace`)

// renamed is the importable packages that do not go by the end of their path.
var renamed = map[string]string{
	"amqp":   "github.com/rabbitmq/amqp091-go",
	"cron":   "github.com/robfig/cron/v3",
	"rand":   "math/rand/v2",
	"warren": module,
}

func TestSnippetsCompile(t *testing.T) {
	files := make(map[string]string)
	for i, p := range readPages(t) {
		var declarations string
		for _, b := range p.blocks {
			switch {
			case b.language != "go":
			case b.isFile():
				files[fmt.Sprintf("page%d/line%d/file.go", i, b.line)] = p.source(b)
			default:
				declarations += p.source(b)
			}
		}
		if declarations != "" {
			files[fmt.Sprintf("page%d/declarations.go", i)] = asFile(t, declarations)
		}
	}
	require.NotEmpty(t, files)
	runGo(t, files, "build", "./...")
}

// The README's first Go block is a program, and the block after it is what that prints.
func TestReadmeProgramRuns(t *testing.T) {
	readme := readPage(t, filepath.Join(root(t), "README.md"))
	i := slices.IndexFunc(readme.blocks, func(b block) bool { return b.language == "go" })
	require.True(t, i >= 0 && i+1 < len(readme.blocks), "the README needs a program and its output")
	printed := runGo(t, map[string]string{"main.go": readme.source(readme.blocks[i])}, "run", ".")
	assert.Equal(t, readme.blocks[i+1].text, printed)
}

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)|\b(?:src|srcset|href)="([^"]+)"`)
	inlineCode  = regexp.MustCompile("`[^`]*`")
	heading     = regexp.MustCompile(`(?m)^#+ +(.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	for _, p := range readPages(t) {
		for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(p.prose, ""), -1) {
			to := match[1] + match[2]
			if strings.Contains(to, ":") {
				continue
			}
			file, anchor, _ := strings.Cut(to, "#")
			target := p.path
			if file != "" {
				target = filepath.Join(filepath.Dir(p.path), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", p.path, to)
			} else if anchor != "" && filepath.Ext(target) == ".md" && !readPage(t, target).hasAnchor(anchor) {
				t.Errorf("%s links to %s, but that page has no such heading", p.path, to)
			}
		}
	}
}

func TestReliabilityNamesRealTests(t *testing.T) {
	var sources strings.Builder
	for _, name := range slices.Concat(glob(t, "*_test.go"), glob(t, "*/*_test.go"), glob(t, "outbox/dbtest/*_test.go")) {
		data, err := os.ReadFile(filepath.Join(root(t), name))
		require.NoError(t, err)
		sources.Write(data)
	}
	named := regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(readPage(t, "reliability.md").prose, -1)
	require.NotEmpty(t, named)
	for _, name := range named {
		assert.True(t, strings.Contains(sources.String(), "func "+name[1]+"("), "there is no %s", name[1])
	}
}

type page struct {
	path   string
	prose  string
	blocks []block
}

type block struct {
	language string
	line     int // of its first line of text
	text     string
}

func (b block) isFile() bool {
	_, err := parser.ParseFile(token.NewFileSet(), "", b.text, parser.PackageClauseOnly)
	return err == nil
}

// source returns b so that the compiler's errors point into the page.
func (p page) source(b block) string { return fmt.Sprintf("//line %s:%d\n%s", p.path, b.line, b.text) }

// hasAnchor names headings as GitHub does.
func (p page) hasAnchor(anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(p.prose, -1), func(h []string) bool {
		return anchor == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
	})
}

func root(t *testing.T) string {
	dir, err := filepath.Abs("..")
	require.NoError(t, err)
	return dir
}

func glob(t *testing.T, pattern string) []string {
	paths, err := fs.Glob(os.DirFS(root(t)), pattern)
	require.NoError(t, err)
	return paths
}

func readPages(t *testing.T) (pages []page) {
	for _, name := range slices.Concat(glob(t, "*.md"), glob(t, "docs/*.md"), glob(t, "examples/*.md")) {
		pages = append(pages, readPage(t, filepath.Join(root(t), name)))
	}
	return pages
}

func readPage(t *testing.T, path string) page {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	p := page{path: path}
	var open *block
	for i, line := range strings.Split(strings.ReplaceAll(string(data), "\r\n", "\n"), "\n") {
		language, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case isFence && open == nil:
			open = &block{language: language, line: i + 2}
		case isFence:
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += line + "\n"
		default:
			p.prose += line + "\n"
		}
	}
	require.Nil(t, open, "%s ends inside a block", path)
	return p
}

// asFile gives declarations a package clause and the imports that they use.
func asFile(t *testing.T, declarations string) string {
	const clause = "package snippets\n"
	file, err := parser.ParseFile(token.NewFileSet(), "", clause+declarations, 0)
	if !assert.NoError(t, err, "a Go block is a whole file or top-level declarations; put statements in a function") {
		return clause
	}
	known, imports := packagesByName(t), make(map[string]bool)
	for node := range ast.Preorder(file) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if x, ok := selector.X.(*ast.Ident); ok && x.Obj == nil && known[x.Name] != "" {
				imports[fmt.Sprintf("import %s %q\n", x.Name, known[x.Name])] = true
			}
		}
	}
	return clause + strings.Join(slices.Sorted(maps.Keys(imports)), "") + declarations
}

func packagesByName(t *testing.T) map[string]string {
	known := make(map[string]string)
	for _, importPath := range importable {
		known[path.Base(importPath)] = importPath
	}
	// Listing their files also has go test run this again when one changes.
	for _, file := range glob(t, "*/*.go") {
		known[path.Dir(file)] = module + "/" + path.Dir(file)
	}
	maps.Copy(known, renamed)
	return known
}

// runGo runs the go tool on files, in a module beside the project as a user's would be.
func runGo(t *testing.T, files map[string]string, args ...string) string {
	dir := t.TempDir()
	files["go.mod"] = "module snippets\n\ngo 1.25.0\n"
	files["go.work"] = fmt.Sprintf("go 1.25.0\n\nuse .\nuse %q\n", root(t))
	files["go.work"] += fmt.Sprintf("use %q\n", filepath.Join(root(t), "internal", "test", "crontest")) // it requires robfig/cron
	for name, text := range files {
		file := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	}
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	cmd.Env = append(cmd.Environ(), "GOWORK="+filepath.Join(dir, "go.work"), "GOFLAGS=-buildvcs=false")
	output, err := cmd.Output()
	require.NoError(t, err, complaints.String())
	return string(output)
}
