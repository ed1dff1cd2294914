// Package jumphash picks the bucket that RabbitMQ's consistent-hash exchange
// picks. That is jump consistent hashing over two functions of Erlang's that do
// not change between its releases: phash2, and the exs1024 generator.
package jumphash

import (
	"encoding/binary"
	"fmt"
)

// Bucket returns which of n buckets a value belongs in. It agrees with RabbitMQ
// for a string, an int64, a bool and nil, which stands for an absent value.
func Bucket(value any, n int64) int64 {
	random, bucket := newGenerator(seedOf(value)), int64(0)
	for {
		next := float64(bucket+1) / random.float()
		if next >= float64(n) {
			return bucket
		}
		bucket = int64(next)
	}
}

// phash2 of the atoms undefined, true and false.
const hashOfNil, hashOfTrue, hashOfFalse = 45914356, 506293, 7111573

func seedOf(value any) uint64 {
	switch v := value.(type) {
	case string:
		return phash2(v)
	case int64:
		return uint64(v)
	case nil:
		return hashOfNil
	case bool:
		if v {
			return hashOfTrue
		}
		return hashOfFalse
	}
	return phash2(fmt.Sprint(value))
}

// phash2 of a binary is 27 bits of Bob Jenkins's lookup2.
func phash2(text string) uint64 {
	const golden, blockSize, mask = 0x9e3779b9, 12, 1<<27 - 1
	state := [3]uint32{golden, golden, 13 * golden % (1 << 32)}
	for rest, done := text, text == ""; !done; {
		var block [blockSize]byte
		n := copy(block[:], rest)
		last := binary.LittleEndian.Uint32(block[8:])
		if rest, done = rest[n:], n < blockSize; done {
			last = last<<8 + uint32(len(text))
		}
		state[0] += binary.LittleEndian.Uint32(block[0:])
		state[1] += binary.LittleEndian.Uint32(block[4:])
		state[2] += last
		mix(&state)
	}
	return uint64(state[2] & mask)
}

func mix(state *[3]uint32) {
	a, b, c := state[0], state[1], state[2]
	for _, shift := range [][3]int{{13, 8, 13}, {12, 16, 5}, {3, 10, 15}} {
		a = (a - b - c) ^ c>>shift[0]
		b = (b - c - a) ^ a<<shift[1]
		c = (c - a - b) ^ b>>shift[2]
	}
	*state = [3]uint32{a, b, c}
}

// generator is xorshift1024*, seeded as Erlang does from three equal numbers.
type generator struct {
	words [16]uint64
	at    int
}

func newGenerator(seed uint64) (g generator) {
	const mask = 1<<21 - 1
	part := func(prime uint64) uint64 { return (seed&mask + 1) * prime & mask }
	x := part(2097131)<<43 | part(2097133)<<22 | part(2097143)<<1 | 1
	for i := len(g.words) - 1; i >= 0; i-- {
		x ^= x >> 12
		x ^= x << 25
		x ^= x >> 27
		g.words[i] = x * 2685821657736338717
	}
	return g
}

// float returns a number from 0 to 1.
func (g *generator) float() float64 {
	previous := g.words[g.at]
	g.at = (g.at + 1) % len(g.words)
	x := g.words[g.at]
	x ^= x << 31
	x ^= x>>11 ^ previous ^ previous>>30
	g.words[g.at] = x
	return float64(x*1181783497276652981) / (1 << 64)
}
