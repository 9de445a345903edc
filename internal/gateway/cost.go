package gateway

import (
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
)

// price is in US dollars for a million tokens.
type price struct{ input, output, cacheRead float64 }

const (
	// cacheWriteFactor times the price of input is that of writing to the cache for five minutes.
	cacheWriteFactor = 1.25
	// defaultModel is the CLI's, whose price stands in for one that we do not know.
	defaultModel = "opus-5-5"
)

// prices are those by which version 2.1.328 of the CLI counts, without its
// surcharges for fast mode, long prompts, an hour's caching and searches.
var prices = map[string]price{
	"3-5-haiku":  {0.8, 4, 0.08},
	"haiku-4-5":  {1, 5, 0.1},
	"haiku-5-5":  {0.1, 0.5, 0.01},
	"3-5-sonnet": {3, 15, 0.3},
	"3-7-sonnet": {3, 15, 0.3},
	"sonnet-4":   {3, 15, 0.3},
	"sonnet-4-5": {3, 15, 0.3},
	"sonnet-4-6": {3, 15, 0.3},
	"sonnet-5":   {2, 10, 0.2},
	"sonnet-5-5": {2, 10, 0.1},
	"opus-4":     {15, 75, 1.5},
	"opus-4-1":   {15, 75, 1.5},
	"opus-4-5":   {5, 25, 0.5},
	"opus-4-6":   {5, 25, 0.5},
	"opus-4-7":   {5, 25, 0.5},
	"opus-4-8":   {5, 25, 0.5},
	"opus-5":     {5, 25, 0.5},
	"opus-5-5":   {4, 20, 0.2},
	"fable-5":    {10, 50, 1},
	"fable-5-1":  {10, 50, 0.25},
	"fable-5-2":  {8, 40, 0.2},
	"mythos-5":   {10, 50, 1},
	"mythos-5-1": {10, 50, 0.25},
	"mythos-5-2": {8, 40, 0.2},
}

// modelName finds the family and version in a model's id, whatever a provider
// puts around them: a region before, and a date or a revision after.
var modelName = regexp.MustCompile(`claude-(\d-\d-[a-z]+|[a-z]+-\d(?:-\d\b)?)`)

// Price returns what tokens of a model cost in US dollars. known is false if
// that is at the default model's price.
func Price(model string, tokens record.Usage) (usd float64, known bool) {
	var p price
	if match := modelName.FindStringSubmatch(model); match != nil {
		p, known = prices[strings.TrimSuffix(match[1], "-0")]
	}
	if !known {
		p = prices[defaultModel]
	}
	usd = float64(tokens.InputTokens)*p.input +
		float64(tokens.CacheCreationInputTokens)*p.input*cacheWriteFactor +
		float64(tokens.CacheReadInputTokens)*p.cacheRead +
		float64(tokens.OutputTokens)*p.output
	return usd / 1e6, known
}

// Cost returns the run's cost, given the CLI's figure. That lacks an answer which
// the CLI did not live to count, and the requests of other processes. So where
// our counts come to more, they are the cost, and it is estimated.
//
// cutShort says that the CLI was stopped. Otherwise a model whose price we do not
// know is left to the CLI, if that has given any figure.
func (g *Gateway) Cost(reported float64, cutShort bool) (usd float64, estimated bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	usd = g.knownUSD
	if cutShort || reported == 0 {
		usd += g.guessedUSD
	}
	const rounding = 1e-9
	if usd > reported+rounding {
		return usd, true
	}
	return reported, false
}

// bill adds an exchange that has ended to the cost.
func (c *call) bill() {
	tokens := c.exchange.Usage
	if tokens.Total() > 0 { // and so what is uncounted is output
		tokens.OutputTokens += c.uncounted / bytesPerToken
	}
	usd, known := Price(c.exchange.Model, tokens)
	c.mu.Lock()
	defer c.mu.Unlock()
	if known {
		c.knownUSD += usd
	} else {
		c.guessedUSD += usd
	}
}
