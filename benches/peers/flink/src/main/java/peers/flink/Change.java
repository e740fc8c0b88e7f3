package peers.flink;

/** An amount for an item on a day. It is a POJO, for which Flink has a fast serializer. */
public final class Change {
    /** Null for a view, and from the ledger on. A visit has its viewer here. */
    public String id;
    /** Of an id's changes, the one with the greatest counts. */
    public long version;

    public String item;
    /** Null in a ranking without segments. */
    public String segment;

    public int epochDay;
    public long amount;
    /** How many of the topic's events, or shares of orders, this stands for. The sink adds them up as progress. */
    public int events;

    public Change() {}

    Change(String item, String segment, int epochDay, long amount, int events) {
        this.item = item;
        this.segment = segment;
        this.epochDay = epochDay;
        this.amount = amount;
        this.events = events;
    }

    /** Another amount in the same place. */
    Change with(long amount, int events) {
        return new Change(item, segment, epochDay, amount, events);
    }

    Change identified(String id, long version) {
        this.id = id;
        this.version = version;
        return this;
    }
}
