package api

import (
	"fmt"
	"runtime"
	"strings"

	"golang.org/x/crypto/bcrypt"

	"github.com/quoinkv/quoin/internal/api/fair"
)

// maxLoginQueueBytes bounds the logins that wait for their turn, at about eight thousand.
const maxLoginQueueBytes = 64 << 20

// passwords runs bcrypt on at most half of the processors, so that a storm of logins leaves the rest for other calls.
type passwords struct {
	cost int
	// decoy is a well-formed hash that stands in for one which does not exist.
	decoy []byte
	turns *fair.Gate
}

func newPasswords(cost int) passwords {
	if cost < bcrypt.MinCost || cost > bcrypt.MaxCost {
		cost = bcrypt.DefaultCost
	}
	const saltAndSumChars = 53
	return passwords{
		cost:  cost,
		decoy: fmt.Appendf(nil, "$2a$%02d$%s", cost, strings.Repeat(".", saltAndSumChars)),
		turns: fair.NewGate(fair.Limits{
			Capacity: max(1, runtime.GOMAXPROCS(0)/2), QueueBytes: maxLoginQueueBytes, MaxWait: maxQueueWait,
		}),
	}
}

func (p passwords) hash(c *call, password string) ([]byte, error) {
	turn, err := c.acquire(c, p.turns, 1)
	if err != nil {
		return nil, err
	}
	defer turn.Release()
	return bcrypt.GenerateFromPassword([]byte(password), p.cost)
}

// check returns errLoginFailed unless password matches hash. With no hash it fails, and takes as long to do so.
func (p passwords) check(c *call, hash []byte, password string) error {
	turn, err := c.acquire(c, p.turns, 1)
	if err != nil {
		return err
	}
	defer turn.Release()
	_, unusable := bcrypt.Cost(hash)
	if unusable != nil {
		hash = p.decoy
	}
	if bcrypt.CompareHashAndPassword(hash, []byte(password)) != nil || unusable != nil {
		return errLoginFailed
	}
	return nil
}
