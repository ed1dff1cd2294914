// Package patterns has the patterns that are put both to package pcre and to a real RabbitMQ.
package patterns

// Cases have names with spaces between them.
var Cases = []struct{ Pattern, Matches, Others string }{
	{`dead`, "dead a.dead.b", "Dead"},
	{`^(?!amq\.).*`, "a amqp b.amq.c", ""},
	{`^(?!tmp\.|dlq$)`, "a dlq2 a.tmp.b", "tmp.a dlq"},
	{`^((?!retry).)*$`, "a retr", "retry a.retry.b"},
	{`.*(?<!\.dlq)$`, "a a.dlq.b dlq", "a.dlq"},
	{`(?<=^a\.|b)c`, "a.c xbc", "xa.c c"},
	{`^(?=.*a)(?=.*b)`, "ab bxa", "a b"},
	{`(?i)^(?!A(?!b))\w`, "ab b", "a ac"},
	{`(?<=a(?=bc))b`, "abc", "ab bc"},
	{`(?=x)x[(?!]\(?=\Q(?=\E`, "x!=(?= x((=(?=", "xP=(?="},
	{`\Aa\.dlq\Z`, "a.dlq", "a.dlq2 a.dlqZ"},
	{`a\\Z|[\]Z]\Q\Z\E`, `a\Z Z\Z`, "a Z"},
	{`^a(?# a comment, with ( and [ in it)+b`, "ab aab", "b"},
	{"(?x) ^ a \\. # a comment, with ) in it\n b [#] \\# $ # and another", "a.b##", "a.b"},
	{`^(?x: a b )#c`, "ab#c", "ab"},
	{`^((?ix) a b )#c`, "AB#c", "ab ab#C"},
	{`(?x)^(?! a b ) a (?-x)#c`, "a#c", "ab a"},
	{`(?x)^(?i-x:#a) b`, "#Ab", "#a #aB"},
	{`^caf..$`, "café", "cafe"},
	{`^(?!x)café$|^thé$`, "café thé", "the"},
	{`(?i)^aÉ`, "AÉ", "aé"},
}
