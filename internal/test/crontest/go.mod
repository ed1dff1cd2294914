module github.com/warren/warren/internal/test/crontest

go 1.25.0

replace github.com/warren/warren => ../../..

require (
	github.com/robfig/cron/v3 v3.0.1
	github.com/warren/warren v0.0.0
	github.com/stretchr/testify v1.11.1
)

require (
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/google/btree v1.1.2 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	go.etcd.io/bbolt v1.5.0 // indirect
	golang.org/x/sys v0.45.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)
