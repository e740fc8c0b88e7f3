package peers.flink;

/** One version of an order. The lines are two arrays, which Flink serializes faster than a list of POJOs. */
public final class Order {
    /** Null in state, where the id is the key. */
    public String id;

    public long version;
    public String segment;
    public int epochDay;
    public String[] items;
    public long[] amounts;

    public Order() {}

    Order(String id, long version, String segment, int epochDay, String[] items, long[] amounts) {
        this.id = id;
        this.version = version;
        this.segment = segment;
        this.epochDay = epochDay;
        this.items = items;
        this.amounts = amounts;
    }

    /** With object reuse, state must not hold on to an input. */
    Order copyForState() {
        return new Order(null, version, segment, epochDay, items.clone(), amounts.clone());
    }
}
